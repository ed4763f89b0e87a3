package sagas

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"iter"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/roundtrip"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/tracing"
)

// A FirstState is the state that a saga is to start with.
//
// A row has two hashes of it. That of the exact JSON is what earlier releases compare. The fingerprint
// outlasts a change to the state's type, but an earlier release neither writes it nor keeps it.
type FirstState struct {
	JSON        []byte
	Fingerprint []byte
	// Earlier yields the JSON that the same values may have had before a deploy, for a row that has no fingerprint.
	Earlier iter.Seq[[]byte]
	// Loss is set if storing the state would change it.
	Loss *roundtrip.Loss
}

// A StartRequest asks for a saga to start. It may be a repeat of an earlier request, and then joins that one's saga.
type StartRequest struct {
	// row is what is inserted if the saga is new.
	row     sagastore.Record
	earlier iter.Seq[[]byte]
	// A request that has a loss may join a saga that is in flight, but starts none.
	loss *roundtrip.Loss
}

// fingerprintBytes is how much of a fingerprint is stored.
const fingerprintBytes = 15

// lossWarning is logged for a saga that is in flight. One that has yet to start is refused instead.
const lossWarning = "dblock: a saga's state has lost a value"

// NewRequest returns the request to start a saga with this id.
func (r *Runner) NewRequest(id string, state FirstState) *StartRequest {
	fingerprint := base64.RawURLEncoding.EncodeToString(state.Fingerprint[:fingerprintBytes])
	row := sagastore.Record{
		Name:      r.def.Name,
		ID:        id,
		Nonce:     rand.Text(),
		FirstHash: hashOf(state.JSON),
		StateJSON: state.JSON,
		Expires:   sagastore.Forever,
		Progress:  progress.New(r.newSteps, fingerprint, r.def.Deadline),
	}
	return &StartRequest{row: row, earlier: state.Earlier, loss: state.Loss}
}

// Traced calls start inside a span. If the request starts a saga, every call of that saga belongs to the span's trace.
func (r *Runner) Traced(ctx context.Context, request *StartRequest, start func(context.Context) error) error {
	tracer := r.host.Tracer()
	return tracer.Run(ctx, tracing.Span{Kind: tracing.StartSaga, Name: r.def.Name, ID: request.row.ID}, func(ctx context.Context) error {
		request.row.Progress.Trace = tracer.Inject(ctx).Encode()
		return start(ctx)
	})
}

func hashOf(stateJSON []byte) []byte {
	sum := sha256.Sum256(stateJSON)
	return sum[:]
}

// repeats reports whether a saga was started with the request's values.
func (s *StartRequest) repeats(saga sagastore.Record) bool {
	if bytes.Equal(saga.FirstHash, s.row.FirstHash) {
		return true
	}
	if saga.Progress.Fingerprint != "" {
		return saga.Progress.Fingerprint == s.row.Progress.Fingerprint
	}
	for stateJSON := range s.earlier {
		if bytes.Equal(saga.FirstHash, hashOf(stateJSON)) {
			return true
		}
	}
	return false
}

func (s *StartRequest) errLoss() error {
	return errs.Invalid("the saga's state would not be stored as it is: %v", s.loss)
}

// errNoRepeat answers a request that has neither started a saga nor found one to join.
func (s *StartRequest) errNoRepeat() error {
	if s.loss != nil {
		return s.errLoss()
	}
	return fmt.Errorf("%w: the saga %q was started with a different state", errs.ErrConflict, s.row.ID)
}

// warnOfLoss is for a request that has joined a saga.
func (r *Runner) warnOfLoss(request *StartRequest) {
	if request.loss != nil {
		r.pacer.Warn(lossWarning, "name", r.def.Name, "id", request.row.ID, "error", request.loss.String())
	}
}

// StartIn starts a saga in the caller's transaction, unless it has been started with the same values.
func (r *Runner) StartIn(ctx context.Context, tx sqldb.Execer, request *StartRequest) error {
	defer r.queues.Expect(r.queueID, queue.CommitPoll)
	if request.loss == nil {
		differs, err := r.store.InsertIn(ctx, tx, request.row)
		if err != nil || !differs {
			return err
		}
	}

	// The JSON differs, but the values may be the same, since a deploy may have changed the state's type.
	repeats, err := r.repeatsIn(ctx, tx, request)
	if err != nil {
		return err
	}
	if !repeats {
		return request.errNoRepeat()
	}
	r.warnOfLoss(request)
	return nil
}

// repeatsIn is [StartRequest.repeats] in the caller's transaction. It reports false if there is no such saga.
func (r *Runner) repeatsIn(ctx context.Context, tx sqldb.Execer, request *StartRequest) (bool, error) {
	same, err := r.store.SameStartIn(ctx, tx, request.row)
	if same || err != nil {
		return same, err
	}
	var hashes [][]byte
	for stateJSON := range request.earlier {
		hashes = append(hashes, hashOf(stateJSON))
	}
	return r.store.FirstHashAmongIn(ctx, tx, request.row.Ref(), hashes)
}
