// Command node is one member of a mixed fleet. It is built twice, on the release
// and on today's code, so it may use only what the release offers.
//
// It answers each line of its standard input with one line.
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
	"strconv"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/xa"
)

type node struct {
	owner string
	db    *sql.DB
	store *dblock.Store
	services

	coordinator *xa.Coordinator
	// mayCommit is closed to let the transaction of beginTransfer go on.
	mayCommit chan struct{}
}

var commands = map[string]func(*node, context.Context, []string) (string, error){
	"turns": (*node).turns, "take": (*node).take, "holders": (*node).holders, "free": (*node).free,
	"append": (*node).append, "once": (*node).once, "runs": (*node).runs, "key": (*node).key, "tick": (*node).tick, "reap": (*node).reap,
	"serve": (*node).serve, "await-hung": (*node).awaitHung, "publish": (*node).publish, "send": (*node).send, "delivered": (*node).delivered,
	"start": (*node).start, "signal": (*node).signal, "abort": (*node).abort, "wait": (*node).wait,
	"coordinate": (*node).coordinate, "transfer": (*node).transfer, "doubts": (*node).doubts,
	"begin-transfer": (*node).beginTransfer, "end-transfer": (*node).endTransfer,
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	n := &node{}
	flag.StringVar(&n.owner, "owner", "", "the label of this node's work")
	url, bare := flag.String("url", "", "the database"), flag.Bool("without-migrations", false, "leave the tables as they are")
	ttl := flag.Duration("ttl", 30*time.Second, "how soon this node's work is taken over if it is killed")
	flag.Parse()
	opts := []dblock.Option{dblock.WithOwner(n.owner), dblock.WithDefaultTTL(*ttl)}
	if *bare {
		opts = append(opts, dblock.WithoutMigrations())
	}
	if n.db, err = connect.Open(ctx, *url); err != nil {
		return err
	}
	n.store, err = dblock.New(ctx, n.db, opts...)
	if err == nil {
		err = n.openServices(ctx)
	}
	if errors.Is(err, dblock.ErrSchema) {
		fmt.Println("ErrSchema:", err)
		return nil
	}
	if err != nil {
		return err
	}
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		bounded, cancel := context.WithTimeout(ctx, time.Minute)
		answer, err := commands[words[0]](n, bounded, words[1:])
		if cancel(); err != nil {
			answer = "error: " + err.Error()
		}
		fmt.Println(answer)
	}
	return n.store.Close()
}

func (n *node) commit(ctx context.Context, fn func(*sql.Tx) error) error {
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

// turns FILE N takes the lock "turns" N times. Inside, it adds its fence and its owner to a file that only the lock protects.
func (n *node) turns(ctx context.Context, args []string) (string, error) {
	count, err := strconv.Atoi(args[1])
	for ; count > 0 && err == nil; count-- {
		err = n.store.Do(ctx, "turns", func(ctx context.Context, l *dblock.Lock) error {
			text, err := os.ReadFile(args[0])
			if err != nil {
				return err
			}
			time.Sleep(time.Millisecond)
			return errors.Join(l.Renew(ctx), n.commit(ctx, func(tx *sql.Tx) error { return l.Guard(ctx, tx) }),
				os.WriteFile(args[0], fmt.Appendln(text, l.Fence(), n.owner), 0o600))
		})
	}
	return "done", err
}

// take NAME takes a lock that outlives the call, and gives its token.
func (n *node) take(ctx context.Context, args []string) (string, error) {
	l, err := n.store.TryAcquire(ctx, args[0], dblock.NoRenew(), dblock.TTL(time.Hour), dblock.Note("taken"))
	if err != nil {
		return "", err
	}
	return l.Token(), nil
}

// holders NAME lists the owners and notes of a name's claims, waiters included.
func (n *node) holders(ctx context.Context, args []string) (string, error) {
	claims, err := n.store.List(ctx, args[0])
	var shown []string
	for _, c := range claims {
		shown = append(shown, c.Owner+":"+c.Note)
	}
	return fmt.Sprint(shown), err
}

// free NAME TOKEN takes a lock up, and releases it.
func (n *node) free(ctx context.Context, args []string) (string, error) {
	l, err := n.store.Resume(ctx, args[0], args[1])
	if err != nil {
		return "", err
	}
	return "done", l.Release(ctx)
}

// append KEY adds the owner to a record, and gives the new value.
func (n *node) append(ctx context.Context, args []string) (string, error) {
	r, err := n.store.Update(ctx, args[0], func(r dblock.Record) ([]byte, error) { return append(r.Value, n.owner+";"...), nil })
	return string(r.Value), err
}

// once JOB RUN [fail] says whether this node ran the run, whose result is the owner.
func (n *node) once(ctx context.Context, args []string) (string, error) {
	ran, err := n.store.Once(ctx, args[0], args[1], func(ctx context.Context, a *dblock.Attempt) error {
		if len(args) > 2 {
			return errors.New("boom")
		}
		return n.commit(ctx, func(tx *sql.Tx) error { return a.Complete(ctx, tx, []byte(n.owner)) })
	})
	if errors.Is(err, dblock.ErrRunFailed) {
		return fmt.Sprint(ran, " failed"), nil
	}
	return fmt.Sprint(ran), err
}

// runs JOB lists a job's history.
func (n *node) runs(ctx context.Context, args []string) (string, error) {
	runs, err := n.store.Runs(ctx, args[0], 10)
	var shown []string
	for _, r := range runs {
		shown = append(shown, fmt.Sprintf("%s:%s:%s:%s%s", r.Run, r.State, r.Owner, r.Result, r.Error))
	}
	return fmt.Sprint(shown), err
}

// key KEY gives the response to an idempotent request, which is the owner that first saw it.
func (n *node) key(ctx context.Context, args []string) (string, error) {
	response, _, err := n.store.Idempotent(ctx, args[0], []byte("request"), func(context.Context, *dblock.Attempt) ([]byte, error) {
		return []byte(n.owner), nil
	})
	return string(response), err
}

// tick JOB schedules a job until this node has run one tick, and gives that tick.
func (n *node) tick(ctx context.Context, args []string) (tick string, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	err = n.store.Schedule(ctx, args[0], "@every 1s", func(_ context.Context, a *dblock.Attempt) error {
		tick = a.Run
		stop()
		return nil
	}, dblock.CatchUp(time.Hour))
	if tick != "" {
		return tick, nil
	}
	return "", err
}

func (n *node) reap(ctx context.Context, _ []string) (string, error) {
	count, err := n.store.Reap(ctx)
	return fmt.Sprint(count), err
}
