package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/dblock/dblock/internal/testing/recipe"
)

// A workload is one way in which the contenders are compared.
type workload struct {
	title            string
	clients          int
	workersPerClient int
	// contended is set if every worker wants the same name.
	contended bool
}

var workloads = []workload{
	{title: "1 goroutine", clients: 1, workersPerClient: 1},
	{title: "100 goroutines, distinct names", clients: 1, workersPerClient: 100},
	{title: "one name, 64 stores", clients: 64, workersPerClient: 1, contended: true},
	{title: "one name, 100 goroutines", clients: 1, workersPerClient: 100, contended: true},
}

// A contenderSample is the rounds of one contender at one workload.
type contenderSample struct {
	contender
	*lockSample
}

// measureRates compares the lock-and-unlock pairs a second of every contender, at every workload. It also draws the chart.
func measureRates(ctx context.Context, l *lab) (table, error) {
	contenders, err := allContenders(ctx, l)
	if err != nil {
		return nil, err
	}

	result := table{{"work", "server", "lock", "pairs/s", "least to most", "× recipe", "p50 ms", "p99 ms", "Jain"}}
	var panels []panel
	for _, w := range workloads {
		log.Print(w.title)
		samples, err := w.measure(ctx, contenders)
		if err != nil {
			return nil, err
		}
		result = append(result, w.rows(samples)...)
		panels = append(panels, w.panel(samples))
	}
	return result, os.WriteFile(filepath.Join(*outDir, "rates.svg"), []byte(drawChart(panels)), 0o644)
}

func (w workload) round() lockRound {
	if !w.contended {
		return lockRound{length: *roundLength, nextName: nameOfWorker}
	}
	return lockRound{
		length:    *roundLength * 3, // fairness shows only once each worker has had several grants
		nextName:  func(int) string { return "one" },
		contended: true,
	}
}

// measure runs the contenders in alternating rounds, after a short one to warm up.
func (w workload) measure(ctx context.Context, contenders []contender) ([]contenderSample, error) {
	clients := &lab{}
	defer clients.close()

	round := w.round()
	warmUp := round
	warmUp.length /= 4

	var samples []contenderSample
	for _, c := range contenders {
		lockers, err := w.openLockers(ctx, clients, c)
		if err != nil {
			return nil, err
		}
		if err := newLockSample(lockers).run(ctx, warmUp); err != nil {
			return nil, err
		}
		samples = append(samples, contenderSample{contender: c, lockSample: newLockSample(lockers)})
	}

	for range *rounds {
		for _, sample := range samples {
			if err := sample.run(ctx, round); err != nil {
				return nil, fmt.Errorf("%s on %s: %w", sample.name, sample.server, err)
			}
		}
	}
	return samples, nil
}

// openLockers returns a locker for each of the workload's workers.
func (w workload) openLockers(ctx context.Context, l *lab, c contender) ([]locker, error) {
	var lockers []locker
	for range w.clients {
		newLocker, err := c.connect(ctx, l)
		if err != nil {
			return nil, err
		}
		for range w.workersPerClient {
			lock, err := newLocker()
			if err != nil {
				return nil, err
			}
			lockers = append(lockers, lock)
		}
	}
	return lockers, nil
}

func (w workload) rows(samples []contenderSample) [][]string {
	recipeRates := map[string]float64{} // by server
	for _, sample := range samples {
		if sample.name == recipeName {
			recipeRates[sample.server] = median(sample.rates)
		}
	}

	var rows [][]string
	for _, sample := range samples {
		rate := median(sample.rates)
		var againstRecipe, fairness string
		if recipeRate, ok := recipeRates[sample.server]; ok {
			againstRecipe = ratio(rate, recipeRate)
		}
		if w.contended {
			fairness = fmt.Sprintf("%.3f", recipe.Jain(sample.grants))
		}

		rows = append(rows, []string{
			w.title,
			sample.server,
			sample.name,
			rounded(rate),
			rounded(slices.Min(sample.rates)) + " to " + rounded(slices.Max(sample.rates)),
			againstRecipe,
			millis(median(sample.waits)),
			millis(quantile(sample.waits, 0.99)),
			fairness,
		})
	}
	return rows
}

func (w workload) panel(samples []contenderSample) panel {
	var bars []bar
	for _, sample := range samples {
		bars = append(bars, bar{
			label:       sample.name + ", " + sample.server,
			value:       median(sample.rates),
			highlighted: sample.name == dblockName,
		})
	}
	return panel{title: w.title, bars: bars}
}
