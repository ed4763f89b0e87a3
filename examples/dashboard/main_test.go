package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheFleetGivesTheOverviewSomethingToShow(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		err := run(ctx, "127.0.0.1:0", out)
		ended <- err
		out.CloseWithError(err)
	}()
	var url string
	_, err := fmt.Fscanf(printed, "Open %s and press Ctrl-C to stop.\n", &url)
	require.NoError(t, err)

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		for _, finding := range []string{"Saga stuck", "Undo conflict", "Dead messages", "Dead notices"} {
			require.Contains(t, string(page), finding)
		}
	}, time.Minute, 200*time.Millisecond)
	stop()
	require.NoError(t, <-ended)
}
