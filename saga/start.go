package saga

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"iter"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/roundtrip"
	"github.com/dblock/dblock/internal/sqldb"
)

// A start is a request to start a saga, which may be a repeat of an earlier one.
//
// A row has two hashes of its first state. That of the exact JSON is what earlier releases compare. The fingerprint
// in the progress outlasts a change to the state's type, but an earlier release neither writes it nor keeps it.
type start struct {
	record
	// earlier yields the JSON that the state may have had before a deploy, for a row that has no fingerprint.
	earlier iter.Seq[[]byte]
	// loss is set if storing the state would change it. Such a request may join a saga that is in flight, but starts none.
	loss *roundtrip.Loss
}

// fingerprintBytes is how much of a fingerprint is stored.
const fingerprintBytes = 15

func begin[S any](k *kind, id string, state S) (*start, error) {
	if err := k.check(k.name, id); err != nil {
		return nil, err
	}
	encoded, loss, err := roundtrip.Encode(&state, check.MaxValue)
	if err != nil {
		return nil, errUnstorable(err)
	}
	fingerprint := roundtrip.Fingerprint(&state, encoded)
	first := progress{
		Steps:    k.specs,
		First:    base64.RawURLEncoding.EncodeToString(fingerprint[:fingerprintBytes]),
		Deadline: k.deadline,
		Phase:    doing,
	}
	return &start{
		record:  record{name: k.name, id: id, nonce: rand.Text(), first: hashOf(encoded), state: encoded, expires: forever, progress: first},
		earlier: roundtrip.Earlier(&state, encoded),
		loss:    loss,
	}, nil
}

func hashOf(state []byte) []byte {
	sum := sha256.Sum256(state)
	return sum[:]
}

func (s *start) errLoss() error {
	return errs.Invalid("the saga's state would not be stored as it is: %v", s.loss)
}

// repeats reports whether r was started with the same values.
func (s *start) repeats(r record) bool {
	if bytes.Equal(r.first, s.first) {
		return true
	}
	if r.progress.First != "" {
		return r.progress.First == s.progress.First
	}
	for state := range s.earlier {
		if bytes.Equal(r.first, hashOf(state)) {
			return true
		}
	}
	return false
}

// repeatsIn is start.repeats in the caller's transaction. It reports false if there is no such saga.
func (k *kind) repeatsIn(ctx context.Context, tx sqldb.Execer, s *start) (bool, error) {
	inProgress := `POSITION(? IN progress) > 0`
	if k.db.Engine == sqldb.SQLite {
		inProgress = `instr(progress, ?) > 0`
	}
	fingerprint := []byte(`"first":"` + s.progress.First + `"`)
	if same, err := k.probeIn(ctx, tx, s.ref(), `first_hash = ? OR `+inProgress, s.first, fingerprint); same || err != nil {
		return same, err
	}
	var hashes []any
	for state := range s.earlier {
		hashes = append(hashes, hashOf(state))
	}
	for some := range slices.Chunk(hashes, sqldb.Page) {
		among := `first_hash IN (?` + strings.Repeat(", ?", len(some)-1) + `)`
		if same, err := k.probeIn(ctx, tx, s.ref(), among, some...); same || err != nil {
			return same, err
		}
	}
	return false, nil
}

// join answers a request that has started no saga. repeats says whether a saga has its id and its values.
func (k *kind) join(s *start, repeats bool) error {
	switch {
	case !repeats && s.loss != nil:
		return s.errLoss()
	case !repeats:
		return errOtherState(s.id)
	case s.loss != nil:
		k.pacer.Warn(lossWarning, "name", k.name, "id", s.id, "error", s.loss.String())
	}
	return nil
}

// startIn starts a saga in the caller's transaction, unless it has been started with the same values.
func (k *kind) startIn(ctx context.Context, tx sqldb.Execer, s *start) error {
	if s.loss == nil {
		if differs, err := k.insertIn(ctx, tx, s.record); !differs || err != nil {
			return err
		}
	}
	repeats, err := k.repeatsIn(ctx, tx, s)
	if err != nil {
		return err
	}
	return k.join(s, repeats)
}
