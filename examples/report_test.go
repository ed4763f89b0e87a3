package examples_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock"
)

// scheduleReport is what every node calls. It blocks until the node shuts down.
func scheduleReport(ctx context.Context, db *sql.DB, store *dblock.Store, spec string) error {
	return store.Schedule(ctx, "report", spec, func(ctx context.Context, attempt *dblock.Attempt) error {
		return inTx(ctx, db, func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, `INSERT INTO reports (night) VALUES (?)`, attempt.Run); err != nil {
				return err
			}
			return attempt.Complete(ctx, tx, nil)
		})
	}, dblock.Retries(3), dblock.CatchUp(48*time.Hour))
}

func Example_nightlyReportOnThreeNodes() {
	f := newFleet(`CREATE TABLE reports (night TEXT)`)
	defer f.close()
	ctx := context.Background()
	f.together(4, func(i int, store *dblock.Store) error {
		if i < 3 {
			// Here a night lasts a second. A real spec would be "CRON_TZ=Europe/Berlin 30 2 * * *".
			if err := scheduleReport(ctx, f.db, store, "@every 1s"); !errors.Is(err, dblock.ErrClosed) {
				return err
			}
			return nil
		}
		for f.number(`SELECT COUNT(DISTINCT night) FROM reports`) < 2 {
			time.Sleep(50 * time.Millisecond)
		}
		return errors.Join(f.nodes[0].Shutdown(ctx), f.nodes[1].Shutdown(ctx), f.nodes[2].Shutdown(ctx))
	})
	fmt.Println("reports for each night:", f.number(`SELECT MAX(n) FROM (SELECT COUNT(*) AS n FROM reports GROUP BY night)`))
	// Output: reports for each night: 1
}
