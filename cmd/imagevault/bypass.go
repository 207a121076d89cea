package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/bypass"
)

func newBypassCommand() *cobra.Command {
	var (
		cluster           kubeconfigFlags
		duration          time.Duration
		namespace, reason string
	)
	command := &cobra.Command{
		Use:   "bypass -n NAMESPACE --for DURATION --reason TEXT",
		Short: "Suspend Wait and Enforce in one namespace, in an emergency",
		Long: "Suspend Wait and Enforce in one namespace, and release its waiting pods. This works while the manager\n" +
			"is down. The manager ends the bypass when its time is up; a new one replaces it.",
		Example: `  imagevault bypass -n shop --for 2h --reason "hotfix while the bucket is down"`,
		Args:    noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			if namespace == "" || duration <= 0 || strings.TrimSpace(reason) == "" {
				return errors.New("a bypass needs a namespace (-n), a time above zero (--for) and a reason (--reason)")
			}
			c, err := cluster.connect()
			if err != nil {
				return err
			}
			if err := c.Get(command.Context(), client.ObjectKey{Name: namespace}, &corev1.Namespace{}); err != nil {
				return err
			}
			opened := bypass.Bypass{Reason: reason, Expires: time.Now().Add(duration).UTC().Round(time.Second)}
			lifted, err := opened.Open(command.Context(), c, namespace)
			if err != nil {
				return err
			}
			fmt.Fprintf(command.OutOrStdout(), "Namespace %s is open until %s. Waiting pods released: %d.\n",
				namespace, opened.Expires.Format(time.RFC3339), lifted)
			return nil
		},
	}
	cluster.addTo(command)
	command.Flags().StringVarP(&namespace, "namespace", "n", "", "the namespace to open")
	command.Flags().DurationVar(&duration, "for", 0, "how long, as in 30m or 2h")
	command.Flags().StringVar(&reason, "reason", "", "why, for whoever finds the bypass")
	return command
}
