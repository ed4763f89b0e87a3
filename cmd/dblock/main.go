// Command dblock runs commands under distributed locks, and lets an operator see and mend what is in the database.
//
// This package has only flags, printing and the handling of child processes. What an operator can see
// and do is in internal/admin. The files whose names start with "run" are "dblock run".
package main

import (
	"context"
	"os"
	"runtime/debug"
	_ "time/tzdata" // CRON_TZ must work on a host with no zone files.

	"github.com/spf13/cobra"
)

func main() {
	if runAsKeeper(os.Args[1:]) {
		return
	}
	cmd, err := newRootCommand().ExecuteContextC(context.Background())
	if err != nil {
		os.Exit(reportError(cmd, err))
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "dblock",
		Short: "Locks across machines, from the SQL database you already have",
		Example: `  export DBLOCK_URL=postgres://app:secret@db.example.com/app
  dblock run deploy -- ./deploy.sh
  dblock list`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}

	db := &database{}
	db.defineFlags(root.PersistentFlags())

	root.AddCommand(
		newRunCommand(db),
		newListCommand(db),
		newReleaseCommand(db),

		newMigrateCommand(db),
		newSchemaCommand(db),
		newDoctorCommand(db),
		newUICommand(db),

		newJobsCommand(db),
		newRunsCommand(db),
		newNextCommand(),
		newPauseCommand(db),
		newResumeCommand(db),
		newRetryCommand(db),
		newForgetCommand(db),

		newOutboxCommand(db),
		newWebhooksCommand(db),
		newSagasCommand(db),
		newUndoCommand(db),
		newXACommand(db),
	)
	return root
}

// version returns the module's version, as the go command has recorded it.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Version == "" {
		return "(devel)"
	}
	return info.Main.Version
}
