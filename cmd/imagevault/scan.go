package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/scan"
	"github.com/imagevault/imagevault/internal/source"
)

const (
	// maxScanWait is how long a scan waits out a rate limit or an outage, before it says that it could not check.
	maxScanWait = 15 * time.Second
	// scanProgressStep is the number of images for each line of progress, where there is no bar.
	scanProgressStep = 50
)

type scanFlags struct {
	cluster           kubeconfigFlags
	namespace, output string
	plainHosts        []string
}

func newScanCommand() *cobra.Command {
	var flags scanFlags
	cmd := &cobra.Command{
		Use:   "scan [-n NAMESPACE] [-o json]",
		Short: "Find out which of a cluster's images are already lost, and how large a backup will be",
		Long: `List the images that a cluster refers to, ask their registries for each, and say which are lost, which only nodes
still have, and how many bytes a backup will take. This needs only a kubeconfig: nothing is installed or written.
Credentials come from the workloads' pull secrets, if you may read them, and from Docker's and Podman's configs.`,
		Example: `  imagevault scan
  imagevault scan --context production -n shop -o json`,
		Args: noArguments,
		RunE: flags.run,
	}
	flags.cluster.addTo(cmd)
	cmd.Flags().StringVarP(&flags.namespace, "namespace", "n", "", "look at this namespace only (default all)")
	cmd.Flags().StringVarP(&flags.output, "output", "o", "table", "table or json")
	registerPlainHTTP(cmd, &flags.plainHosts)
	return cmd
}

func (f *scanFlags) run(cmd *cobra.Command, _ []string) error {
	if err := checkTableOrJSON(f.output); err != nil {
		return err
	}
	report, err := f.scan(cmd)
	switch {
	case apierrors.IsForbidden(err) && f.namespace == "":
		return fmt.Errorf("%w; to scan one namespace, give -n NAMESPACE", err)
	case err != nil:
		return err
	case f.output == "json":
		return printJSON(cmd.OutOrStdout(), report)
	}
	return writeScan(cmd.OutOrStdout(), report, f.namespace)
}

func (f *scanFlags) scan(cmd *cobra.Command) (*scan.Report, error) {
	cluster, err := f.cluster.connect()
	if err != nil {
		return nil, err
	}
	progress := progressOf(cmd)
	keychain := loadKeychain(progress)
	var display *bars
	var total int
	var checked atomic.Int64
	progress.Print("Reading the cluster...")
	report, err := scan.Run(cmd.Context(), scan.Options{
		Cluster: cluster, Namespace: f.namespace,
		Registries: source.NewClient(distribution.Options{PlainHTTP: plainHTTP(f.plainHosts), MaxWait: maxScanWait}),
		Credentials: func(ctx context.Context, ref imageref.Ref) []distribution.Credential {
			credentials, _ := keychain.Lookup(ctx, ref) // it has warned of those that it skips
			return credentials
		},
		Started: func(images int) {
			total = images
			if display = showBars("checking", images, progress, progress); display == nil {
				progress.Printf("Checking %s...", english.Plural(images, "image", ""))
			}
		},
		Checked: func() {
			if done := checked.Add(1); display != nil {
				display.images.Increment()
			} else if done%scanProgressStep == 0 {
				progress.Printf("[%d/%d] checked", done, total)
			}
		},
	})
	if display != nil {
		display.close()
	}
	return report, err
}
