package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/dblock/dblock/internal/admin"
)

// xaParticipants are the databases in which to look for branches.
type xaParticipants struct {
	// pools has those that gave a connection, by name. The pools are closed only by the program's end.
	pools map[string]*sql.DB
	// outages say why the others gave none.
	outages []error
}

// withOutages returns one error that names the participants that are down, and err too unless that is nil.
func (p xaParticipants) withOutages(err error) error {
	if len(p.outages) == 0 {
		return err
	}
	return exitError{code: exitUnavailable, cause: errors.Join(errors.Join(p.outages...), err)}
}

// participantPattern matches NAME=ADDRESS. It does not match a URL by itself, which has a colon before any "=".
var participantPattern = regexp.MustCompile(`^([^=:/@]+)=(.+)$`)

// connectParticipants connects to each NAME=ADDRESS in args, or else in DBLOCK_XA. There may be none.
// An argument may have a password, so errors name a participant only by its position.
func (d *database) connectParticipants(ctx context.Context, view *admin.Admin, args []string) (xaParticipants, error) {
	if len(args) == 0 {
		args = strings.FieldsFunc(os.Getenv("DBLOCK_XA"), func(r rune) bool { return r == '\n' })
	}

	participants := xaParticipants{pools: map[string]*sql.DB{}}
	seen := map[string]bool{}
	for i, arg := range args {
		position := i + 1
		match := participantPattern.FindStringSubmatch(strings.TrimSpace(arg))
		if match == nil || seen[match[1]] {
			return xaParticipants{}, usageErrorf("database %d must be NAME=ADDRESS, with a name of its own", position)
		}
		name, url := match[1], match[2]
		seen[name] = true

		pool, err := d.connectParticipant(ctx, view, url)
		if err == nil {
			participants.pools[name] = pool
			continue
		}
		failure := participantError(err, position)
		if failure.code != exitUnavailable {
			return xaParticipants{}, failure
		}
		participants.outages = append(participants.outages, failure.cause)
	}
	return participants, nil
}

// connectParticipant uses the store's pool for the store's own database, because package xa recognizes that by its pool.
func (d *database) connectParticipant(ctx context.Context, view *admin.Admin, url string) (*sql.DB, error) {
	if url == d.address().url {
		return view.Pool(), nil
	}
	return address{url: url}.connect(ctx)
}

// participantError adds a participant's position to the error from connecting to it.
func participantError(err error, position int) exitError {
	failure, ok := errors.AsType[exitError](err)
	if !ok {
		failure = exitError{code: exitUnavailable, cause: err}
	}
	failure.cause = fmt.Errorf("%w (database %d)", failure.cause, position)
	return failure
}
