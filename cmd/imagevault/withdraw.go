package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/bypass"
)

func newWithdrawCommand() *cobra.Command {
	var cluster kubeconfigFlags
	command := &cobra.Command{
		Use:     "withdraw",
		Short:   "Remove the webhooks and release every waiting pod; the chart does this before an uninstall",
		Example: "  imagevault withdraw",
		Args:    noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			c, err := cluster.connect()
			if err != nil {
				return err
			}
			lifted, err := bypass.Withdraw(command.Context(), c)
			if err == nil || lifted > 0 {
				fmt.Fprintf(command.OutOrStdout(), "Waiting pods released: %d.\n", lifted)
			}
			return err
		},
	}
	cluster.addTo(command)
	return command
}
