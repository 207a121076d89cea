package main

import (
	"errors"
	"log"
	"time"

	"github.com/spf13/cobra"

	"github.com/imagevault/imagevault/internal/ensure"
)

type ensureFlags struct {
	cluster            kubeconfigFlags
	files, pullSecrets []string
	timeout            time.Duration
}

func newEnsureCommand() *cobra.Command {
	var flags ensureFlags
	cmd := &cobra.Command{
		Use:   "ensure [-n NAMESPACE] [-f FILE] [REF...]",
		Short: "Have a cluster back up images, and wait until their pods will be admitted",
		Long: `Have the cluster export the images to the stores that the namespace's ImagePolicies name, with the pull secrets
of the manifests and of their service accounts. Those Secrets must exist already. This needs only a kubeconfig
with the role imagevault-ensure in the namespace. A tag that is stored already is not exported again.
The exit status is 0 once pods with these images will be admitted, 2 if no policy selects the namespace,
and 1 if an image cannot be exported, the time is up, or after another error.`,
		Example: `  helm template shop ./chart -n shop | imagevault ensure -n shop -f -
  imagevault ensure -n shop --pull-secret ghcr ghcr.io/acme/shop:2.0`,
		RunE: flags.run,
	}
	flags.cluster.addTo(cmd)
	cmd.Flags().VarP((*nonEmpty)(&flags.cluster.overrides.Context.Namespace), "namespace", "n", "the namespace of whatever names none (default the kubeconfig's)")
	cmd.Flags().StringArrayVarP(&flags.files, "file", "f", nil, "a `FILE` or directory of manifests, a list of images, or - for standard input")
	cmd.Flags().StringArrayVar(&flags.pullSecrets, "pull-secret", nil, "the `NAME` of another pull secret in the namespace to try")
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 10*time.Minute, "how long to wait for the exports")
	return cmd
}

func (f *ensureFlags) run(cmd *cobra.Command, args []string) error {
	if len(args)+len(f.files) == 0 {
		return misuse(cmd, errors.New("name an image, or give -f"))
	}
	if f.timeout <= 0 {
		return misuse(cmd, errors.New("--timeout must be more than 0"))
	}
	c, err := f.cluster.connect()
	if err != nil {
		return err
	}
	namespace, _, err := f.cluster.load().Namespace()
	if err != nil {
		return err
	}
	requests, err := f.readRequests(cmd, args, namespace)
	if err != nil {
		return err
	}
	err = ensure.Run(cmd.Context(), c, requests, f.timeout, progressOf(cmd), log.New(cmd.OutOrStdout(), "", 0))
	if errors.Is(err, ensure.ErrNotCovered) {
		return errIncomplete
	}
	return err
}
