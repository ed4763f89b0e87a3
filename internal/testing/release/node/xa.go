package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/xa"
)

var bankNames = []string{"a", "b"}

// coordinate URL URL opens a coordinator for two banks, each of which has a table "transfers".
func (n *node) coordinate(ctx context.Context, urls []string) (string, error) {
	banks := map[string]*sql.DB{}
	for i, name := range bankNames {
		db, err := connect.Open(ctx, urls[i])
		if err != nil {
			return "", err
		}
		banks[name] = db
	}

	var err error
	n.coordinator, err = xa.Open(ctx, n.store, banks)
	return done, err
}

func insertInBothBanks(ctx context.Context, tx *xa.Tx, id string) error {
	for _, name := range bankNames {
		branch, err := tx.On(ctx, name)
		if err != nil {
			return err
		}
		if _, err := branch.ExecContext(ctx, `INSERT INTO transfers VALUES (`+id+`)`); err != nil {
			return err
		}
	}
	return nil
}

// transfer ID commits a row in both banks.
func (n *node) transfer(ctx context.Context, args []string) (string, error) {
	return done, n.coordinator.Do(ctx, func(ctx context.Context, tx *xa.Tx) error { return insertInBothBanks(ctx, tx, args[0]) })
}

// beginTransfer ID writes a row in both banks, and leaves the transaction open until endTransfer.
func (n *node) beginTransfer(_ context.Context, args []string) (string, error) {
	// The first result is that of the writes, or that of Do if it fails before them. There is room for both, so no send blocks.
	results := make(chan error, 2)
	n.mayCommit = make(chan struct{})

	go func() {
		err := n.coordinator.Do(context.Background(), func(ctx context.Context, tx *xa.Tx) error {
			err := insertInBothBanks(ctx, tx, args[0])
			results <- err
			<-n.mayCommit
			return err
		})
		log.Print("the transfer has ended: ", err)
		results <- err
	}()
	return done, <-results
}

// endTransfer lets the open transaction commit, and does not wait for that.
func (n *node) endTransfer(context.Context, []string) (string, error) {
	close(n.mayCommit)
	return done, nil
}

// countInDoubt answers with the number of branches that are in doubt.
func (n *node) countInDoubt(ctx context.Context, _ []string) (string, error) {
	branches, err := n.coordinator.InDoubt(ctx)
	return fmt.Sprint(len(branches)), err
}
