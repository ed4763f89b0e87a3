//go:build linux

package main

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/soak/history"
)

// lateKey is only for late commits. The counter of a key stays locked meanwhile, which would stop the key's other publishers.
const lateKey = "late"

// commitLate commits a message long after it was published, and at once publishes the next of its key.
func (w *worker) commitLate() {
	a := w.newAgent()
	err := w.transact(func(tx appTx) error {
		if err := a.publishOne(tx, w.box, lateKey); err != nil {
			return err
		}
		time.Sleep(ttl * 3 / 4)
		return nil
	})
	if err != nil {
		return // another fault has come between
	}
	_ = w.transact(func(tx appTx) error { return a.publishOne(tx, w.box, lateKey) }) // the table "published" says whether it has committed
	go w.reportWhetherPassedOver()
}

// A late message has been passed over once it has waited for so long, and so many others have been handled meanwhile.
const (
	passedOverTime   = 3 * ttl
	passedOverOthers = 50
)

// reportWhetherPassedOver follows the late messages that have been committed so far. It reports nothing if it cannot tell.
func (w *worker) reportWhetherPassedOver() {
	ctx, cancel := context.WithTimeout(context.Background(), 4*passedOverTime)
	defer cancel()
	began := time.Now()
	atFirst, err := w.readLateProgress(ctx)

	for err == nil && async.Sleep(ctx, ttl/4) {
		var current lateProgress
		current, err = w.readLateProgress(ctx)
		delivered := current.lateHandled >= atFirst.latePublished
		passedOver := time.Since(began) > passedOverTime && current.handled > atFirst.handled+passedOverOthers
		if err == nil && (delivered || passedOver) {
			w.report(history.Event{Kind: history.LateMessage, Refused: !delivered})
			return
		}
	}
}

type lateProgress struct{ latePublished, lateHandled, handled int }

func (w *worker) readLateProgress(ctx context.Context) (lateProgress, error) {
	const query = `SELECT (SELECT COUNT(*) FROM published WHERE name = '` + lateKey + `'),
		(SELECT COUNT(*) FROM consumed WHERE name = '` + lateKey + `'), (SELECT COUNT(*) FROM consumed)`
	var found lateProgress
	err := w.db.QueryRowContext(ctx, query).Scan(&found.latePublished, &found.lateHandled, &found.handled)
	return found, err
}
