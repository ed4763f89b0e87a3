//go:build linux

package main_test

import "testing"

func TestNext(t *testing.T) {
	host := onSQLite(t).withEnv("DBLOCK_URL=")

	// Cairo's clocks skip the first hour of that Friday.
	const table = "2027-04-29T22:00:00Z  2027-04-30T01:00:00+03:00  Fri EEST\n" +
		"2027-04-29T23:00:00Z  2027-04-30T02:00:00+03:00  Fri EEST\n"
	host.prints(table, "next", "CRON_TZ=Africa/Cairo 0 * * * fri", "--from", "2027-04-27", "-n", "2")

	const array = `[{"utc":"2027-01-03T09:00:00Z","local":"2027-01-03T09:00:00Z"}]` + "\n"
	host.prints(array, "next", "--json", "-n1", "--from", "2027-01-01 00:00:00+01:00", "0 9 * * 7")

	host.explains(host.run("next", "0 9 1-7 * */7"), 64, "cron(8)")
	host.explains(host.run("next", "0", "9"), 64, "in quotes")
	host.explains(host.run("next", "@daily", "--from", "soon"), 64, "such as")
	host.explains(host.run("next", "@daily", "-n", "0"), 64, "from 1 to")
}
