//go:build linux

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/xa"
)

// openXA has four agents move money among three banks, each of which is a database.
func (w *worker) openXA(ctx context.Context, bankURLs []string) (workload, error) {
	banks, err := w.openBanks(ctx, bankURLs)
	if err != nil {
		return workload{}, err
	}
	coordinator, err := xa.Open(ctx, w.store, banks, xa.Timeout(3*time.Second))
	if err != nil {
		w.closeBanks(banks)
		return workload{}, err
	}

	step := func(a *agent) {
		a.transferAmongBanks(coordinator)
		time.Sleep(a.upTo(20 * time.Millisecond))
	}
	inDoubt := func(ctx context.Context) (string, error) {
		branches, err := coordinator.InDoubt(ctx)
		if len(branches) == 0 {
			return "", err
		}
		return fmt.Sprint(branches), err
	}
	return workload{steps: slices.Repeat([]func(*agent){step}, 4), unfinished: inDoubt}, nil
}

func bankName(number int) string { return strconv.Itoa(number) }

// openBanks returns a pool for each bank, by its name. The first bank is on the store's database, and half of the workers use
// the store's own pool for it.
func (w *worker) openBanks(ctx context.Context, urls []string) (map[string]*sql.DB, error) {
	banks := map[string]*sql.DB{}
	for number, url := range urls {
		if number == 0 && w.seed%2 == 1 {
			banks[bankName(number)] = w.db
			continue
		}
		db, err := connect.Open(ctx, url)
		if err != nil {
			w.closeBanks(banks)
			return nil, err
		}
		banks[bankName(number)] = db
	}
	return banks, nil
}

func (w *worker) closeBanks(banks map[string]*sql.DB) {
	for _, db := range banks {
		if db != w.db {
			_ = db.Close()
		}
	}
}

// pickMoves returns a move for each bank. One bank pays, and one or both of the others are credited.
func (a *agent) pickMoves() []move {
	moves := []move{{paid: -amount}, {credited: amount}, {}}
	if a.oneIn(2) {
		moves[1].credited = 4
		moves[2].credited = amount - 4
	}
	a.random.Shuffle(len(moves), func(i, j int) { moves[i], moves[j] = moves[j], moves[i] })
	return moves
}

// transferAmongBanks makes one transfer, which is sometimes rolled back, and reports its end if that is known.
func (a *agent) transferAmongBanks(coordinator *xa.Coordinator) {
	id := a.newID()
	moves := a.pickMoves()

	err := coordinator.Do(context.Background(), func(ctx context.Context, tx *xa.Tx) error {
		for number, m := range moves {
			if m == (move{}) {
				continue
			}
			if err := a.writeMove(ctx, tx, bankName(number), id, m); err != nil {
				return err
			}
		}
		if a.oneIn(20) {
			return errOnPurpose
		}
		return nil
	})

	if !errors.Is(err, dblock.ErrUnknownOutcome) {
		a.report(history.Event{Kind: history.Ended, Name: id, Refused: err != nil})
	}
}

func (a *agent) writeMove(ctx context.Context, tx *xa.Tx, bank, transferID string, m move) error {
	branch, err := tx.On(ctx, bank)
	if err != nil {
		return err
	}

	// Transfers share the accounts' rows, so that one has to wait while another has its row prepared.
	account := a.random.IntN(100)
	updateAccount := fmt.Sprintf(`UPDATE accounts SET balance = balance + %d WHERE id = %d`, m.paid+m.credited, account)

	if _, err := branch.ExecContext(ctx, m.insertSQL(transferID)); err != nil {
		return err
	}
	_, err = branch.ExecContext(ctx, updateAccount)
	return err
}
