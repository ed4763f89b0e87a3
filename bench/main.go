// Command bench measures dblock beside its peers, on servers that it starts on loopback, and writes tables and a chart.
// It uses the engines that DBLOCK_TEST_ENGINES names. docs/performance.md has the method and the results.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"
)

const allParts = "rates,handover,line,crowd,readers,duplicates,history,jobs,hold,table,steady," +
	"messages,hotkey,publishing,fleet,crash,fanout,snapshot,hotname,sagas,workflows,items," +
	"participants,undo,undorows,limiter,xa,dashboard"

var (
	partNames     = flag.String("only", allParts, "the parts to run")
	outDir        = flag.String("out", "results", "the folder for each part's table, and the chart")
	rounds        = flag.Int("rounds", 5, "rounds for each contender")
	roundLength   = flag.Duration("round", time.Second, "the length of a round, which is tripled on one name")
	steadyLength  = flag.Duration("steady", 10*time.Minute, "the length of the steady load")
	underSnapshot = flag.Int("finished", 150_000, "how much work is finished under an old snapshot")
)

// A part is one measurement, whose result is one table.
type part func(context.Context, *lab) (table, error)

var parts = map[string]part{
	"rates":        measureRates,
	"handover":     measureHandover,
	"line":         measureLongWaitQueue,
	"crowd":        measureCrowd,
	"readers":      measureManyReaders,
	"duplicates":   measureDuplicateRequests,
	"history":      measureLongHistory,
	"jobs":         measureManyJobs,
	"hold":         measureManyLocksHeld,
	"table":        measureLargeTable,
	"steady":       measureSteadyLoad,
	"messages":     measureBacklog,
	"publishing":   measurePublishing,
	"hotkey":       measureHotKey,
	"fleet":        measureFleet,
	"crash":        measureCrash,
	"fanout":       measureFanOut,
	"snapshot":     measureOldSnapshot,
	"hotname":      measureHotNameUnderSnapshot,
	"sagas":        measureSagas,
	"workflows":    measureWorkflows,
	"items":        measureItems,
	"participants": measureParticipants,
	"undo":         measureUndo,
	"undorows":     measureUndoRows,
	"xa":           measureTwoPhaseCommit,
	"dashboard":    measureDashboard,
	"limiter":      measureLimiter,
}

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	names := strings.Split(*partNames, ",")
	for _, name := range names {
		if parts[name] == nil {
			return fmt.Errorf("there is no part %q", name)
		}
	}
	if *rounds < 1 || *roundLength <= 0 || *steadyLength < 10*time.Second {
		return errors.New("-rounds and -round must be positive, and -steady at least 10s")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := os.MkdirAll(*outDir, 0o755); err != nil {
		return err
	}
	for _, name := range names {
		if err := runPart(ctx, name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// runPart gives a part fresh servers, so that it inherits nothing from another part.
func runPart(ctx context.Context, name string) error {
	l := &lab{}
	defer l.close()
	if err := l.startDatabases(); err != nil {
		return err
	}

	result, err := parts[name](ctx, l)
	if err != nil {
		return err
	}
	fmt.Println(result)
	return os.WriteFile(filepath.Join(*outDir, name+".md"), []byte(result.String()), 0o644)
}
