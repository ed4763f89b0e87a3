package examples_test

import (
	"context"
	"fmt"

	"github.com/dblock/dblock"
)

func Example_leader() {
	f := newFleet("")
	defer f.close()
	ctx := context.Background()
	elected, results := make(chan struct{}), make(chan error)
	campaign := func(store *dblock.Store) {
		results <- store.Lead(ctx, "indexer", func(ctx context.Context, _ *dblock.Lock) error {
			elected <- struct{}{}
			<-ctx.Done() // the leader's work goes here
			return nil
		})
	}
	report := func() {
		<-elected
		fmt.Println(must(f.nodes[2].Holders(ctx, "indexer"))[0].Owner, "leads")
	}

	go campaign(f.nodes[0])
	report()
	go campaign(f.nodes[1])
	check(f.nodes[0].Shutdown(ctx))
	check(<-results)
	report()
	check(f.nodes[1].Shutdown(ctx))
	check(<-results)
	// Output:
	// node-a leads
	// node-b leads
}
