package dialect

import (
	"context"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

const (
	// These parts make the statement that inserts ticket rows with no fence, which nobody heeds. It also inserts the key row if that is absent.
	mysqlInsertKeyRow = `INSERT INTO {locks} (` + claimColumns + `, since, expires)
		VALUES (?, ?, 0, x'', 0, 0, 0, 0, 0, 0, x'', x'', 0, {now})`
	mysqlAndTicket    = `, (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {now}, {now} + ?)`
	mysqlUnlessExists = ` ON DUPLICATE KEY UPDATE slot = slot`

	// mysqlNumberTicket raises the counter of the key row k, and gives the ticket row t its fence and its lease.
	// Whichever value of the counter the assignment to t.fence sees, the fence is above every earlier one, and below every later.
	mysqlNumberTicket = `UPDATE {locks} k FORCE INDEX (PRIMARY) STRAIGHT_JOIN {locks} t FORCE INDEX (PRIMARY)
			SET k.counter = GREATEST(k.counter, {now}) + 2, k.queued = 1, t.fence = GREATEST(k.counter, {now}) + 1,
				t.expires = {now} + ?
			WHERE k.space = ? AND k.name = ? AND k.slot = 0` +
		` AND t.space = ? AND t.name = ? AND t.slot = ? AND t.token = ? AND t.fence = 0`

	// mysqlNumberTickets does the same for many tickets, and follows UPDATE and a list c of the rows. The key row is in that list too,
	// since MySQL would update only one ticket row of a join like the one above. Some rows might see the counter before its assignment
	// and some after, so the table b locks it and has it from before. The LIMIT keeps b from being merged into the join.
	mysqlNumberTickets = ` c STRAIGHT_JOIN (SELECT GREATEST(counter, {now}) AS base FROM {locks}
			WHERE space = ? AND name = ? AND slot = 0 LIMIT 1 FOR UPDATE) b
		STRAIGHT_JOIN {locks} t FORCE INDEX (PRIMARY) ON t.space = ? AND t.name = ? AND t.slot = c.slot
		SET t.counter = IF(c.slot = 0, b.base + c.rise, 0), t.queued = IF(c.slot = 0, 1, 0),
			t.fence = IF(c.slot = 0, t.fence, b.base + c.rise), t.expires = IF(c.slot = 0, t.expires, {now} + c.lease)
		WHERE c.slot = 0 OR (t.token = c.token AND t.fence = 0)`
)

// Draw takes two statements, and no transaction. Only the second gives the claims their places in the wait queue.
func (db mysqlClaims) Draw(ctx context.Context, claims ...storage.Claim) error {
	insert := db.SQL(mysqlInsertKeyRow) + strings.Repeat(db.SQL(mysqlAndTicket), len(claims)) + mysqlUnlessExists
	insertArgs := nameValues(claims[0].Name)
	for _, claim := range claims {
		insertArgs = append(insertArgs, claimAndLeaseValues(claim)...)
	}
	number, numberArgs := db.numberTickets(claims)

	return db.RunStatements(ctx, func(session *sqldb.Session) error {
		if _, err := session.Exec(insert, insertArgs...); err != nil {
			return err
		}
		_, err := session.Exec(number, numberArgs...)
		return err
	})
}

func (db mysqlClaims) numberTickets(claims []storage.Claim) (query string, args []any) {
	first := claims[0]
	if len(claims) == 1 {
		return db.SQL(mysqlNumberTicket), slices.Concat([]any{micros(first.Lease)}, nameValues(first.Name), refValues(first.Ref))
	}

	// Each row's rise is added to the old counter. It goes up by two,
	// because a lone draw's ticket may be one above the counter that it leaves.
	var rise int64
	list := sqldb.ListOf(claims, "slot, token, lease, rise", func(claim storage.Claim) []any {
		rise += 2
		return []any{claim.Slot, []byte(claim.Token), micros(claim.Lease), rise}
	})
	keyRow := []any{int64(0), []byte{}, int64(0), rise}
	list.Rows = slices.Insert(list.Rows, 0, keyRow)
	return "UPDATE " + list.Derived() + db.SQL(mysqlNumberTickets), slices.Concat(nameValues(first.Name), nameValues(first.Name))
}
