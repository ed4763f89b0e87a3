// Command node is one member of a mixed fleet. It is built twice, on the release and on today's code, so it may use only the
// release's public API, except in a file that the build tag "release" leaves out.
//
// Its first line of output says whether it could start. After that, each line of its standard input is a command with its
// arguments, which it answers with one line.
package main

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/xa"
)

var (
	ownerFlag             = flag.String("owner", "", "the label of this node's work")
	urlFlag               = flag.String("url", "", "the database")
	withoutMigrationsFlag = flag.Bool("without-migrations", false, "leave the tables as they are")
	ttlFlag               = flag.Duration("ttl", 30*time.Second, "how soon this node's work is taken over if it is killed")
)

type node struct {
	owner string
	db    *sql.DB
	store *dblock.Store
	services
	trips

	coordinator *xa.Coordinator
	// mayCommit is closed to let the transaction of beginTransfer go on.
	mayCommit chan struct{}
}

// A command returns its answer. If it fails, the error is printed instead. Each command's comment names its arguments in capitals.
type command func(n *node, ctx context.Context, args []string) (string, error)

// done is the answer of a command that has nothing more to say.
const done = "done"

var commands = map[string]command{
	// These are in store.go.
	"write-lines": (*node).writeLines,
	"take":        (*node).take,
	"holders":     (*node).holders,
	"free":        (*node).free,
	"append":      (*node).appendToRecord,
	"once":        (*node).once,
	"runs":        (*node).runs,
	"key":         (*node).idempotentRequest,
	"tick":        (*node).runOneTick,
	"reap":        (*node).reap,

	// These are in services.go.
	"serve":      (*node).serve,
	"await-hung": (*node).awaitHung,
	"publish":    (*node).publish,
	"send":       (*node).sendNotice,
	"delivered":  (*node).noticeIsDelivered,
	"start":      (*node).startSaga,
	"signal":     (*node).signalSaga,
	"abort":      (*node).abortSaga,
	"wait":       (*node).waitForSaga,

	// These are in trips.go.
	"work": (*node).work,
	"trip": (*node).trip,

	// These are in xa.go.
	"coordinate":     (*node).coordinate,
	"transfer":       (*node).transfer,
	"begin-transfer": (*node).beginTransfer,
	"end-transfer":   (*node).endTransfer,
	"doubts":         (*node).countInDoubt,
}

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	n, err := openNode(ctx)
	if errors.Is(err, dblock.ErrSchema) {
		fmt.Println("ErrSchema:", err)
		return nil
	}
	if err != nil {
		return err
	}
	fmt.Println("ready")

	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		fmt.Println(n.answer(ctx, lines.Text()))
	}
	return n.store.Close()
}

func openNode(ctx context.Context) (*node, error) {
	db, err := connect.Open(ctx, *urlFlag)
	if err != nil {
		return nil, err
	}

	options := []dblock.Option{dblock.WithOwner(*ownerFlag), dblock.WithDefaultTTL(*ttlFlag)}
	if *withoutMigrationsFlag {
		options = append(options, dblock.WithoutMigrations())
	}
	store, err := dblock.New(ctx, db, options...)
	if err != nil {
		return nil, err
	}

	n := &node{owner: *ownerFlag, db: db, store: store}
	if err := n.openServices(ctx); err != nil {
		return nil, err
	}
	return n, n.openTrips(ctx)
}

// answer runs one line of input.
func (n *node) answer(ctx context.Context, line string) string {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	words := strings.Fields(line)
	answer, err := commands[words[0]](n, ctx, words[1:])
	if err != nil {
		return "error: " + err.Error()
	}
	return answer
}

// transact commits fn's work unless fn fails.
func (n *node) transact(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := n.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()

	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}
