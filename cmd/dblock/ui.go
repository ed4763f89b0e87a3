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

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dashboard"
	"github.com/dblock/dblock/internal/admin"
)

func newUICommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve the dashboard, on this machine only",
		Long: `Serve the dashboard on loopback, until Ctrl-C. Whoever has the address that it prints can see payloads and take
every action, unless you give --read-only. From another machine, forward the port with ssh -L.`,
		Example:           "  dblock ui\n  dblock ui --port 8080 --read-only",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	port := cmd.Flags().Uint16("port", 0, "the port (default any that is free)")
	readOnly := cmd.Flags().Bool("read-only", false, "allow no actions")

	serve := db.withAdmin(func(ctx context.Context, view *admin.Admin, _ []string) error {
		access := dashboard.Access{User: os.Getenv("USER"), Read: true, Payloads: true, Write: !*readOnly}
		return serveUI(ctx, view.Store(), *port, access)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		db.logger = slog.New(slog.NewTextHandler(os.Stderr, nil)) // the actions are logged
		return serve(cmd, args)
	}
	return cmd
}

func serveUI(ctx context.Context, store *dblock.Store, port uint16, access dashboard.Access) error {
	handler, err := dashboard.Handler(ctx, store, func(*http.Request) dashboard.Access { return access })
	if err != nil {
		return err
	}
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
