package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/internal/store"
)

// errIncomplete has an exit status of its own, so that a script can tell "no" from "cannot tell".
var errIncomplete = errors.New("coverage is incomplete")

type statusFlags struct {
	cluster           kubeconfigFlags
	store             storeFlags
	namespace, output string
	selectedOnly      bool
}

type statusReport struct {
	Complete bool `json:"complete"`
	*coverage.Coverage
	Store *storeUsage `json:"store,omitempty"`
}

type storeUsage struct {
	Total        store.Usage   `json:"total"`
	Repositories []store.Usage `json:"repositories"`
}

func newStatusCommand() *cobra.Command {
	var flags statusFlags
	cmd := &cobra.Command{
		Use:   "status [-n NAMESPACE] [-o wide|json|html]",
		Short: "Say whether everything that a cluster needs is backed up",
		Long: `Show coverage by namespace, the workloads that imagevault is holding back, each image that is not backed up
with the cause and the fix, recently denied images, last copies, rescued workloads, open bypasses and the bytes
exported. Images that no pod has, such as those of CronJobs, custom resources and the pause image, are counted apart.
This works while the manager is down.
The exit status is 0 if coverage is complete, 2 if it is not or a workload is held back, and 1 after an error.`,
		Example: `  imagevault status
  imagevault status --context production -n shop -o json
  imagevault status -o html > report.html
  imagevault status --store s3://images/prod   # with the bytes that the store really takes`,
		Args: noArguments,
		RunE: flags.run,
	}
	flags.cluster.addTo(cmd)
	cmd.Flags().StringVarP(&flags.namespace, "namespace", "n", "", "look at this namespace's pods and workloads only (default all)")
	cmd.Flags().StringVarP(&flags.output, "output", "o", "table", "table, wide, json or html")
	cmd.Flags().BoolVar(&flags.selectedOnly, "selected-only", false, "do not fail for images that no policy selects")
	cmd.Flags().StringVar(&flags.store.location, "store", "", "read the bytes after deduplication from this store: "+storeForms)
	flags.store.registerSettings(cmd, "", &flags.cluster)
	return cmd
}

func (f *statusFlags) run(cmd *cobra.Command, _ []string) error {
	if !slices.Contains([]string{"table", "wide", "json", "html"}, f.output) {
		return fmt.Errorf("invalid output %q: want table, wide, json or html", f.output)
	}
	if !f.store.named() && (f.store.forS3() || f.store.forAzure()) {
		return errors.New("the --s3 flags need --store s3://bucket/prefix, and the --azure flags --store azure://account/container/prefix")
	}
	c, err := f.cluster.connect()
	if err != nil {
		return err
	}
	found, err := f.read(cmd.Context(), c)
	if apierrors.IsForbidden(err) {
		return f.runAsTenant(cmd, c, err)
	} else if err != nil {
		return fmt.Errorf("read the cluster: %w", err)
	}
	total := found.Total
	backedUp := total.Missing == 0 && (total.NotSelected == 0 || f.selectedOnly) && found.WithoutPods.Complete()
	report := statusReport{Coverage: found.Coverage, Complete: backedUp && !found.HoldsBack()}
	// A store that cannot be read must not cost the rest of the report.
	var storeErr error
	report.Store, storeErr = f.readStore(cmd.Context())
	switch f.output {
	case "json":
		err = printJSON(cmd.OutOrStdout(), report)
	case "html":
		err = f.writeHTML(cmd.OutOrStdout(), report, found)
	default:
		err = writeStatus(cmd.OutOrStdout(), report, f.output == "wide")
	}
	if err = errors.Join(err, storeErr); err == nil && !report.Complete {
		return errIncomplete
	}
	return err
}

// read leaves out the details that only the HTML page shows.
func (f *statusFlags) read(ctx context.Context, c client.Reader) (*coverage.Details, error) {
	if f.output == "html" {
		return coverage.ReadDetails(ctx, c, f.namespace, clock.RealClock{})
	}
	found, err := coverage.Read(ctx, c, f.namespace, clock.RealClock{})
	return &coverage.Details{Coverage: found}, err
}

func (f *statusFlags) readStore(ctx context.Context) (*storeUsage, error) {
	if !f.store.named() {
		return nil, nil
	}
	s, err := f.store.open(ctx)
	if err != nil {
		return nil, err
	}
	total, repositories, err := s.Usage(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot add up the store's bytes: %w", err)
	}
	return &storeUsage{total, append([]store.Usage{}, repositories...)}, nil
}
