package sagastore

import (
	"context"
	"database/sql"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sqldb"
)

// Signals go by their saga's nonce, so a later start of the same id has its own.
const (
	insertSignal  = `{insert_new} INTO {saga_signals} (nonce, step, payload) SELECT nonce, ?, ? FROM {sagas} WHERE ref = ? {if_absent}`
	selectSignals = `SELECT step, payload FROM {saga_signals} WHERE nonce = ?`
	hasSameSignal = `EXISTS (SELECT 1 FROM {saga_signals} s WHERE s.nonce = {sagas}.nonce AND s.step = ? AND s.payload = ?)`
)

// Signals returns the payloads of a saga's signals, by step. The map is nil only with an error.
func (s *Store) Signals(ctx context.Context, nonce string) (map[string][]byte, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (map[string][]byte, error) {
		signals := map[string][]byte{}
		collect := func(rows *sql.Rows) (string, error) {
			var step string
			var payload []byte
			err := rows.Scan(&step, &payload)
			signals[step] = payload
			return step, err
		}
		if _, err := sqldb.Query(ctx, s.db, collect, s.db.SQL(selectSignals), []byte(nonce)); err != nil {
			return nil, err
		}
		return signals, nil
	})
}

// A Signal is an event for one step of a saga.
type Signal struct {
	Name, ID string
	Step     string
	Payload  []byte
}

// A SignalResult says what has become of a signal. After any result but SignalKept, the caller must roll back.
type SignalResult int

// The results of a signal.
const (
	// SignalKept is also the result of an exact repeat.
	SignalKept SignalResult = iota
	NoSuchSaga
	NoSuchAwait
	SignalDiffers
	SagaRollingBack
	StepSkipped
)

// AddSignal stores a signal in a transaction, and has its saga looked at. The write raises the row's count of amendments.
//
// The transaction may be the caller's, which can only execute statements. So each question here is an update, as in start.go.
func (s *Store) AddSignal(exec Exec, signal Signal) (SignalResult, error) {
	key := RefOf(signal.Name, signal.ID)
	step := []byte(signal.Step)
	payload := sqldb.NonNilBytes(signal.Payload)

	if result, err := s.lockIfAwaiting(exec, signal); err != nil || result != SignalKept {
		return result, err
	}
	added, err := exec(s.db.SQL(insertSignal), step, payload, key[:])
	if err != nil {
		return 0, err
	}
	if added == 0 {
		same, err := s.matches(exec, key, hasSameSignal, step, payload)
		if err != nil || same {
			return SignalKept, err
		}
		return SignalDiffers, nil
	}

	contains := s.dialect.progressContains()
	isRollingBack := `aborted <> 0 OR ` + contains
	isWanted := `state <> {done} AND NOT (` + isRollingBack + ` OR ` + contains + `)`
	wake := s.queues.Wake(`mail = mail + 1`, `ref = ? AND `+isWanted)
	woken, err := exec(s.queues.SQL(wake), key[:], progress.RollingBackPattern(), progress.SkippedPattern(signal.Step))
	if err != nil || woken > 0 {
		return SignalKept, err
	}

	rollingBack, err := s.matches(exec, key, isRollingBack, progress.RollingBackPattern())
	if err != nil || rollingBack {
		return SagaRollingBack, err
	}
	skipped, err := s.matches(exec, key, contains, progress.SkippedPattern(signal.Step))
	if err != nil || skipped {
		return StepSkipped, err
	}
	// A saga can be done without the signal if an operator has marked the step as done. That is no conflict.
	return SignalKept, nil
}

// lockIfAwaiting locks a saga's row, and returns SignalKept, if the saga has the signal's step and that step has Await.
func (s *Store) lockIfAwaiting(exec Exec, signal Signal) (SignalResult, error) {
	var patterns []any
	for _, pattern := range progress.AwaitPatterns(signal.Step) {
		patterns = append(patterns, pattern)
	}
	condition := strings.Join(slices.Repeat([]string{s.dialect.progressContains()}, len(patterns)), ` OR `)
	key := RefOf(signal.Name, signal.ID)

	awaits, err := s.matches(exec, key, condition, patterns...)
	if err != nil || awaits {
		return SignalKept, err
	}
	exists, err := s.lockRow(exec, signal.Name, signal.ID)
	if err != nil || !exists {
		return NoSuchSaga, err
	}
	// The saga's start may have committed only now.
	awaits, err = s.matches(exec, key, condition, patterns...)
	if err != nil || awaits {
		return SignalKept, err
	}
	return NoSuchAwait, nil
}
