package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/xa"
)

// coordinate URL URL opens a coordinator for two banks, each of which has a table "transfers".
func (n *node) coordinate(ctx context.Context, args []string) (_ string, err error) {
	banks := map[string]*sql.DB{}
	for i, name := range []string{"a", "b"} {
		if banks[name], err = connect.Open(ctx, args[i]); err != nil {
			return "", err
		}
	}
	n.coordinator, err = xa.Open(ctx, n.store, banks)
	return "done", err
}

func insertInBoth(ctx context.Context, tx *xa.Tx, id string) error {
	for _, name := range []string{"a", "b"} {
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
	return "done", n.coordinator.Do(ctx, func(ctx context.Context, tx *xa.Tx) error { return insertInBoth(ctx, tx, args[0]) })
}

// beginTransfer ID writes a row in both banks, and leaves the transaction open until endTransfer.
func (n *node) beginTransfer(_ context.Context, args []string) (string, error) {
	written := make(chan error, 2)
	n.mayCommit = make(chan struct{})
	go func() {
		err := n.coordinator.Do(context.Background(), func(ctx context.Context, tx *xa.Tx) error {
			err := insertInBoth(ctx, tx, args[0])
			written <- err
			<-n.mayCommit
			return err
		})
		log.Print("the transfer has ended: ", err)
		written <- err
	}()
	return "done", <-written
}

// endTransfer lets the open transaction commit, and does not wait for that.
func (n *node) endTransfer(context.Context, []string) (string, error) {
	close(n.mayCommit)
	return "done", nil
}

// doubts counts the branches that are in doubt.
func (n *node) doubts(ctx context.Context, _ []string) (string, error) {
	doubts, err := n.coordinator.InDoubt(ctx)
	return fmt.Sprint(len(doubts)), err
}
