package testdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// ErrNotInstalled means that a server's program was not found.
var ErrNotInstalled = errors.New("not installed (see scripts/install-servers)")

// Find returns the first program that exists and that passes accept, which may be nil.
// A candidate is a name on the PATH, or a pattern.
func Find(accept func(path string) bool, candidates ...string) (string, error) {
	for _, candidate := range candidates {
		paths, _ := filepath.Glob(candidate)
		for _, path := range append(paths, candidate) {
			if path, err := exec.LookPath(path); err == nil && (accept == nil || accept(path)) {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%s is %w", filepath.Base(candidates[0]), ErrNotInstalled)
}

// Program returns the path of the engine's server. If DBLOCK_TEST_OLDEST is
// set, that is the oldest version of Postgres or MySQL that dblock supports.
func (e Engine) Program() (string, error) {
	if os.Getenv("DBLOCK_TEST_OLDEST") != "" && (e == Postgres || e == MySQL) {
		return e.Oldest()
	}
	switch e {
	case Postgres:
		return findPostgres()
	case MariaDB:
		return Find(nil, "mariadbd", "/usr/sbin/mariadbd")
	case MySQL:
		return findMySQL()
	}
	return "", nil
}

func findPostgres() (string, error) {
	return Find(nil, "/usr/lib/postgresql/*/bin/postgres", "postgres")
}

// MariaDB also installs a mysqld.
var findMySQL = sync.OnceValues(func() (string, error) {
	return Find(func(path string) bool {
		version, err := exec.CommandContext(context.Background(), path, "--version").Output()
		return err == nil && !strings.Contains(string(version), "MariaDB")
	}, home()+"/mysql/bin/mysqld", "mysqld", "/usr/sbin/mysqld")
})

// LatestPostgres returns the path of the newest Postgres that is installed for the tests.
func LatestPostgres() (string, error) { return Find(nil, home()+"/postgres-latest/bin/postgres") }

// Oldest returns the path of the oldest Postgres or MySQL that is installed for the tests.
func (e Engine) Oldest() (string, error) {
	program := "mysqld"
	if e == Postgres {
		program = "postgres"
	}
	return Find(nil, home()+"/"+string(e)+"-oldest/bin/"+program)
}

// A Server is a throwaway database server with full durability.
type Server struct {
	*Process
	// URL is an empty database, as a user who may do anything.
	URL string
}

// Start starts a server, from program if that is not empty, with extra arguments.
func Start(engine Engine, program string, args ...string) (*Server, error) {
	if program == "" {
		var err error
		program, err = engine.Program()
		if err != nil {
			return nil, err
		}
	}
	process, err := NewProcess()
	if err != nil {
		return nil, err
	}

	var server *Server
	if engine == Postgres {
		server, err = createPostgres(process, program, args)
	} else {
		server, err = createMySQL(engine, process, program, args)
	}
	if err != nil {
		process.Close()
	}
	return server, err
}

// createPostgres makes a new data folder, and starts Postgres on it.
func createPostgres(process *Process, program string, args []string) (*Server, error) {
	initdb := filepath.Join(filepath.Dir(program), "initdb")
	err := process.Run(initdb, "-D", process.data(), "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
	if err != nil {
		return nil, err
	}

	// Every user but postgres needs a password.
	rules := "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
	if err := os.WriteFile(filepath.Join(process.data(), "pg_hba.conf"), []byte(rules), 0o600); err != nil {
		return nil, err
	}
	return startPostgres(process, program, args)
}

// createMySQL makes a new data folder, and starts MySQL or MariaDB on it.
func createMySQL(engine Engine, process *Process, program string, args []string) (*Server, error) {
	folderArgs := []string{"--no-defaults", "--datadir=" + process.data(), "--tmpdir=" + process.Dir}
	if err := initializeMySQL(engine, process, program, folderArgs); err != nil {
		return nil, err
	}

	defaults := []string{
		"--bind-address=127.0.0.1",
		"--port=" + process.Port,
		"--socket=" + process.Dir + "/socket",
		"--max-connections=600",
		"--innodb-buffer-pool-size=512M",
	}

	if engine == MySQL {
		defaults = append(defaults, "--mysqlx=OFF", "--performance-schema=OFF")
	}
	address := string(engine) + "://root@" + process.Address
	root := Database{engine, address + "/mysql"}
	ready := func() error { return root.Exec("CREATE DATABASE IF NOT EXISTS app") }
	err := process.Serve(ready, program, slices.Concat(folderArgs, defaults, args)...)
	return &Server{process, address + "/app"}, err
}

func initializeMySQL(engine Engine, process *Process, program string, folderArgs []string) error {
	if engine == MySQL {
		return process.Run(program, append(folderArgs, "--initialize-insecure")...)
	}
	install, err := Find(nil, "mariadb-install-db")
	if err != nil {
		return err
	}
	return process.Run(install, append(folderArgs, "--auth-root-authentication-method=normal", "--skip-test-db")...)
}

func (p *Process) data() string { return filepath.Join(p.Dir, "data") }

// startPostgres starts Postgres on a data folder that exists.
func startPostgres(process *Process, program string, args []string) (*Server, error) {
	root := Database{Postgres, "postgres://postgres@" + process.Address + "/postgres?sslmode=disable"}
	defaults := []string{
		"-D", process.data(), "-h", "127.0.0.1", "-p", process.Port, "-k", "", "-N", "600", "-B", "512MB",
		"-c", "max_prepared_transactions=200",
		"-c", "password_encryption=scram-sha-256", // before 14 the default is one that pg_hba.conf would refuse
	}
	err := process.Serve(func() error { return root.Exec() }, program, append(defaults, args...)...)
	return &Server{process, root.URL}, err
}

// Standby starts a streaming replica of a Postgres server, with extra arguments.
func (s *Server) Standby(args ...string) (*Server, error) {
	process, err := NewProcess()
	if err != nil {
		return nil, err
	}
	var standby *Server
	backup := filepath.Join(filepath.Dir(s.program), "pg_basebackup")
	err = process.Run(backup, "-d", s.URL, "-D", process.data(), "-R", "-c", "fast", "--no-sync")
	if err == nil {
		standby, err = startPostgres(process, s.program, args)
	}
	if err != nil {
		process.Close()
	}
	return standby, err
}

// PgBouncer starts a pooler in transaction mode in front of a Postgres server.
func (s *Server) PgBouncer() (*Server, error) {
	program, err := Find(nil, "pgbouncer", "/usr/sbin/pgbouncer")
	if err != nil {
		return nil, err
	}
	process, err := NewProcess()
	if err != nil {
		return nil, err
	}
	config := filepath.Join(process.Dir, "pgbouncer.ini")
	pooled := Database{Postgres, s.URL}.Via(process.Address)
	err = os.WriteFile(config, fmt.Appendf(nil, `[databases]
* = host=127.0.0.1 port=%s user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 8
max_client_conn = 500
ignore_startup_parameters = extra_float_digits
`, s.Port, process.Port), 0o644)

	if err == nil {
		err = process.Serve(func() error { return pooled.Exec() }, program, config)
	}
	if err != nil {
		process.Close()
	}
	return &Server{process, pooled.URL}, err
}
