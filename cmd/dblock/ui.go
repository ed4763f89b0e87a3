package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/dashboard"
	"github.com/dblock/dblock/internal/admin"
)

func newUICommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui [NAME=ADDRESS...]",
		Short: "Serve the dashboard, on this machine only",
		Long: `Serve the dashboard on loopback, until Ctrl-C. Whoever has the address that it prints can see payloads and take
every action, unless you give --read-only. From another machine, forward the port with ssh -L.

To see xa's branches in doubt, name their databases as for "dblock xa": in the arguments, or in DBLOCK_XA.`,
		Example:           "  dblock ui\n  dblock ui --port 8080 --read-only",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	port := cmd.Flags().Uint16("port", 0, "the port (default any that is free)")
	readOnly := cmd.Flags().Bool("read-only", false, "allow no actions")

	serve := db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		participants, err := db.connectParticipants(ctx, view, args)
		if err != nil {
			return err
		}
		// A page that left a database out would say that no branch is in doubt.
		if len(participants.outages) > 0 {
			return participants.withOutages(errors.New("leave that database out to see the others"))
		}
		var opts []dashboard.Option
		if len(participants.pools) > 0 {
			opts = append(opts, dashboard.XA(participants.pools))
		}

		access := dashboard.Access{User: os.Getenv("USER"), Read: true, Payloads: true, Write: !*readOnly}
		handler, err := dashboard.Handler(ctx, view.Store(), func(*http.Request) dashboard.Access { return access }, opts...)
		if err != nil {
			return err
		}
		return serveUI(ctx, handler, *port)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		db.logger = slog.New(slog.NewTextHandler(os.Stderr, nil)) // the actions are logged
		return serve(cmd, args)
	}
	return cmd
}

func serveUI(ctx context.Context, handler http.Handler, port uint16) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return err
	}

	token := rand.Text()
	server := &http.Server{Handler: behindToken(token, handler), ReadHeaderTimeout: 10 * time.Second}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, func() { _ = server.Close() })

	fmt.Printf("http://%s/%s/\n", listener.Addr(), token)
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// behindToken serves only the paths that start with the token. A cookie would also go to every other port of this machine.
// The check of the host keeps out a page whose own name has been pointed at loopback.
func behindToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		given, _, hasSlash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		isLocal := host == "127.0.0.1" || host == "localhost"
		if !isLocal || !hasSlash || subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1 {
			http.Error(w, "Use the whole address that 'dblock ui' has printed.", http.StatusForbidden)
			return
		}
		http.StripPrefix("/"+token, next).ServeHTTP(w, r)
	})
}
