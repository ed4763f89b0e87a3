package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/jobs/cronspec"
)

// As in cron, a spec with no CRON_TZ= is in the host's time zone. Hosts in different zones then have different ticks
// for one crontab line, and each zone would run the job. This file keeps that from happening unnoticed.

// usesHostZone reports whether the cron spec names no zone of its own.
func (o *onceRunner) usesHostZone() bool { return o.spec.Zone() == time.Local }

// specWithZone returns the cron spec as other hosts are to read it. If the spec names no zone, this host's is put first.
func (o *onceRunner) specWithZone() string {
	if !o.usesHostZone() {
		return collapseSpaces(o.flags.cronSpec)
	}

	_, fields := cronspec.SplitZone(o.flags.cronSpec)
	abbreviation, _ := o.tick.Local().Zone()
	if abbreviation == "UTC" {
		return fields // A stored spec that names no zone is in UTC.
	}
	return "CRON_TZ=" + hostZoneName() + " " + fields
}

// hostZoneName returns a name by which other hosts can load this host's zone, or jobs.UnnamedZone if it has none.
func hostZoneName() string {
	name, ok := os.LookupEnv("TZ")
	if !ok {
		name, _ = os.Readlink("/etc/localtime") // If the file is not a link, the zone has no name.
	}
	if _, inZoneinfo, ok := strings.Cut(name, "zoneinfo/"); ok {
		name = inZoneinfo
	}
	name = strings.TrimPrefix(name, ":")

	if name == "" {
		return jobs.UnnamedZone
	}
	if _, err := time.LoadLocation(name); err != nil {
		return jobs.UnnamedZone
	}
	return name
}

// claimZone refuses a cron spec that names no zone, if other hosts run the same crontab line in another zone.
func (o *onceRunner) claimZone(ctx context.Context, store *dblock.Store, scheduler *jobs.Scheduler, late time.Duration) error {
	if !o.usesHostZone() {
		return nil
	}

	underLock := func(claim func() error) error {
		zoneLocks := host.Of(store).Namespace("zones")
		return zoneLocks.Do(ctx, o.name, func(context.Context, *dblock.Lock) error { return claim() })
	}
	err := scheduler.ClaimZone(ctx, o.tick, late, underLock)
	if conflict, ok := errors.AsType[jobs.ZoneError](err); ok {
		return zoneConflictError(o.name, conflict.Zone)
	}
	return err
}

func zoneConflictError(job, otherZone string) error {
	where := "the time zone " + otherZone
	suggested := otherZone
	if otherZone == jobs.UnnamedZone {
		where = "another time zone"
		suggested = "ZONE"
	}
	return usageErrorf("--once: other hosts run %q with this schedule in %s, so it would run twice: "+
		"add CRON_TZ=%s before the schedule, and have cron start the line at those times. "+
		"If every host has moved, give CRON_TZ= the new zone", job, where, suggested)
}

// warnOfOtherSchedule warns if the job's previous run was for a time that is not one of this host's ticks.
func (o *onceRunner) warnOfOtherSchedule(previous *dblock.Run) {
	if previous == nil {
		return
	}
	theirTick, err := time.Parse(time.RFC3339, previous.Run)
	if err != nil {
		return // The run was not made for a tick.
	}

	ourTick, _ := o.spec.Due(theirTick, 0)
	if !ourTick.Equal(theirTick) {
		printStderrf("warning: %s ran %q for %s, which is not on this host's schedule: unless the schedule has just changed, "+
			"the hosts are in different time zones, and each runs the job", previous.Owner, previous.Job, formatTime(theirTick))
	}
}
