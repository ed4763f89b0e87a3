//go:build linux

package main_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// nightly is a cron spec whose ticks differ from zone to zone.
const nightly = "30 2 * * *"

// backupArgs returns the arguments of a "dblock run --once" that finds a tick in every zone, whatever the time is.
func backupArgs(spec string) []string {
	return []string{"run", "--once", spec, "--late", "25h", "backup", "echo", "ran"}
}

func TestOneLineInTwoZonesIsRefused(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		berlin := host.inZone("Europe/Berlin")
		tokyo := host.inZone("Asia/Tokyo")
		args := backupArgs(nightly)
		berlin.prints("ran\n", args...)
		host.explains(tokyo.run(args...), 64, "add CRON_TZ=Europe/Berlin")

		host.Equal(result{}, tokyo.run(backupArgs("CRON_TZ=Europe/Berlin "+nightly)...), "that is the cure")
		host.Equal(result{}, host.inZone("Europe/Paris").run(args...), "these zones have the same ticks")
		host.Equal(result{}, berlin.run(args...), "a refusal costs the first zone nothing")

		// Every host moves, and says so.
		host.Equal("ran\n", tokyo.stdout(backupArgs("CRON_TZ=Asia/Tokyo "+nightly)...))
		tokyo.printsNothing(args...)
		host.explains(berlin.run(args...), 64, "add CRON_TZ=Asia/Tokyo")

		// Every host moves again, and the old zone misses a tick.
		host.execSQL(`UPDATE dblock_schedules SET seen = seen - ?`, (51 * time.Hour).Microseconds())
		host.Equal("ran\n", host.inZone("UTC").stdout(args...))
		host.explains(tokyo.run(args...), 64, "add CRON_TZ=UTC")
	})
}

func TestTwoZonesThatStartTogetherRunOnce(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		host.succeeds("migrate")
		berlin := host.inZone("Europe/Berlin").start(backupArgs(nightly)...)
		tokyo := host.inZone("Asia/Tokyo").start(backupArgs(nightly)...)
		host.ElementsMatch([]int{0, 64}, []int{berlin.finish().code, tokyo.finish().code})
	})
}

func TestALineWhoseTicksNoZoneChangesIsNotRefused(t *testing.T) {
	host := onSQLite(t)
	for _, spec := range []string{"*/5 * * * *", "@every 24h"} {
		for _, zone := range []string{"Europe/Berlin", "Asia/Kolkata"} {
			host.inZone(zone).succeeds(backupArgs(spec)...)
		}
	}
}

// A container often has its host's zone as a file with no name.
func TestZonesThatHaveNoNamesAreToldApart(t *testing.T) {
	host := onSQLite(t)
	args := backupArgs(nightly)
	host.inUnnamedZone(time.Hour).prints("ran\n", args...)
	host.inUnnamedZone(time.Hour).printsNothing(args...)
	host.explains(host.inUnnamedZone(9*time.Hour).run(args...), 64, "another time zone")
	host.explains(host.inZone("Asia/Tokyo").run(args...), 64, "CRON_TZ=")
}

// inUnnamedZone returns a host whose zone is a new file with one offset east of UTC. It is the least that RFC 8536 allows.
func (h testHost) inUnnamedZone(offset time.Duration) testHost {
	const abbreviation = "ZZZ\x00"
	file := []byte("TZif")
	file = append(file, make([]byte, 32)...)                              // the version, padding, and four counts of zero
	file = binary.BigEndian.AppendUint32(file, 1)                         // the number of offsets
	file = binary.BigEndian.AppendUint32(file, uint32(len(abbreviation))) // the length of the abbreviations
	file = binary.BigEndian.AppendUint32(file, uint32(offset.Seconds()))
	file = append(file, 0, 0) // not summer time, and the first abbreviation
	file = append(file, abbreviation...)

	path := filepath.Join(h.t.TempDir(), "localtime")
	h.NoError(os.WriteFile(path, file, 0o600))
	return h.inZone(path)
}

func TestAnAmbiguousSpecIsRefusedButStillListed(t *testing.T) {
	onEachEngine(t, func(host testHost) {
		host.succeeds("run", "--once", "* * * * *", "backup", "true")
		for spec, explanation := range map[string]string{"0 9 1-7 * */7": "sun#1", "0 15 10 ? * 6L": "Quartz"} {
			host.explains(host.run(backupArgs(spec)...), 64, explanation)

			// An earlier release accepted the spec, and may have stored it.
			host.execSQL(`UPDATE dblock_schedules SET spec = ?`, []byte(spec))
			listed := host.stdout("jobs", "--json")
			host.Contains(listed, spec)
			host.Contains(listed, `"next":`)
		}
	})
}
