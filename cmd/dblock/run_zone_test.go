//go:build linux

package main_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// in returns the host with its clock in a time zone.
func (h host) in(zone string) host {
	h.env = []string{"TZ=" + zone}
	return h
}

// nightly returns a line that has had a tick in every zone, whatever the time is.
func nightly(spec string) []string {
	return []string{"run", "--once", spec, "--late", "25h", "backup", "echo", "ran"}
}

// exec runs a statement on the host's database.
func (h host) exec(statement string, args ...any) {
	_, err := h.d.Open(h.t).ExecContext(h.t.Context(), h.d.Engine.Rebind(statement), args...)
	h.NoError(err)
}

func TestOneLineInTwoZonesIsRefused(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		h := newHost(t, e)
		berlin, tokyo := h.in("Europe/Berlin"), h.in("Asia/Tokyo")
		line := nightly("30 2 * * *")
		h.Equal(result{0, "ran\n", ""}, berlin.run(line...))
		h.fails(tokyo.run(line...), 64, "add CRON_TZ=Europe/Berlin")
		h.Equal(result{}, tokyo.run(nightly("CRON_TZ=Europe/Berlin 30 2 * * *")...), "that is the cure")
		h.Equal(result{}, h.in("Europe/Paris").run(line...), "these zones have the same ticks")
		h.Equal(result{}, berlin.run(line...), "a refusal costs the first zone nothing")

		// Every host moves, and says so.
		h.Equal("ran\n", tokyo.run(nightly("CRON_TZ=Asia/Tokyo 30 2 * * *")...).stdout)
		h.Equal(result{}, tokyo.run(line...))
		h.fails(berlin.run(line...), 64, "add CRON_TZ=Asia/Tokyo")

		// Every host moves again, and the old zone misses a tick.
		h.exec(`UPDATE dblock_schedules SET seen = seen - ?`, (51 * time.Hour).Microseconds())
		h.Equal("ran\n", h.in("UTC").run(line...).stdout)
		h.fails(tokyo.run(line...), 64, "add CRON_TZ=UTC")
	})
}

func TestTwoZonesThatStartTogetherRunOnce(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		h := newHost(t, e)
		h.Equal(0, h.run("migrate").code)
		line := nightly("30 2 * * *")
		berlin, tokyo := h.in("Europe/Berlin").start(line...), h.in("Asia/Tokyo").start(line...)
		h.ElementsMatch([]int{0, 64}, []int{berlin.finish().code, tokyo.finish().code})
	})
}

func TestALineWhoseTicksNoZoneChangesIsNotRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	for _, spec := range []string{"*/5 * * * *", "@every 24h"} {
		for _, zone := range []string{"Europe/Berlin", "Asia/Kolkata"} {
			h.Equal(0, h.in(zone).run(nightly(spec)...).code, spec)
		}
	}
}

// A container often has its host's zone as a file with no name.
func TestZonesThatHaveNoNamesAreToldApart(t *testing.T) {
	t.Parallel()
	h := newHost(t, testdb.SQLite)
	unnamed := func(hoursEast byte) host {
		// This is the least that a zone's file can be: a header, one offset, and its abbreviation.
		offset := int(hoursEast) * 3600
		data := append([]byte("TZif"), make([]byte, 32)...)
		data = append(data, 0, 0, 0, 1, 0, 0, 0, 4, 0, 0, byte(offset>>8), byte(offset), 0, 0, 'Z', 'Z', 'Z', 0)
		path := filepath.Join(t.TempDir(), "localtime")
		h.NoError(os.WriteFile(path, data, 0o600))
		return h.in(path)
	}
	line := nightly("30 2 * * *")
	h.Equal(result{0, "ran\n", ""}, unnamed(1).run(line...))
	h.Equal(result{}, unnamed(1).run(line...))
	h.fails(unnamed(9).run(line...), 64, "another time zone")
	h.fails(h.in("Asia/Tokyo").run(line...), 64, "CRON_TZ=")
}

func TestAnAmbiguousSpecIsRefusedButStillListed(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		h := newHost(t, e)
		h.Equal(0, h.run("run", "--once", "* * * * *", "backup", "true").code)
		for spec, says := range map[string]string{"0 9 1-7 * */7": "sun#1", "0 15 10 ? * 6L": "Quartz"} {
			h.fails(h.run(nightly(spec)...), 64, says)

			h.exec(`UPDATE dblock_schedules SET spec = ?`, []byte(spec)) // as an earlier release stored it
			listed := h.run("jobs", "--json").stdout
			h.Contains(listed, spec)
			h.Contains(listed, `"next":`)
		}
	})
}
