//go:build linux

package main

import (
	"fmt"

	"github.com/dblock/dblock/internal/testing/soak/history"
)

const amount = history.Amount

// A move is what one participant in a transfer adds to the ledger. history.Event explains its fields.
type move struct {
	paid     int
	credited int
	frozen   int
}

// insertSQL returns the statement that records the move.
func (m move) insertSQL(transferID string) string {
	const insert = `INSERT INTO ledger (name, paid, credited, frozen) VALUES ('%s', %d, %d, %d)`
	return fmt.Sprintf(insert, transferID, m.paid, m.credited, m.frozen)
}
