package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"

	"github.com/imagevault/imagevault/internal/coverage"
)

type describeFlags struct {
	cluster kubeconfigFlags
	output  string
}

// description is an image, with what limits the trust in that answer.
type description struct {
	coverage.Image
	Warnings []string `json:"warnings"`
}

func newDescribeCommand() *cobra.Command {
	var flags describeFlags
	cmd := &cobra.Command{
		Use:   "describe REF [-o json]",
		Short: "Show one image of a cluster: its backup, its source and the workloads that use it",
		Long: `REF is an image reference, a repository that has only one image, a digest or its start, or a ClusterImage's name.
The exit status is 0 if the image is backed up, 2 if it is not, and 1 if it is unknown or after an error.`,
		Example: `  imagevault describe nginx:1.27
  imagevault describe sha256:3f2a9c1e7b1d -o json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return misuse(cmd, fmt.Errorf("describe takes one image, but got %d", len(args)))
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              flags.run,
	}
	flags.cluster.addTo(cmd)
	cmd.Flags().StringVarP(&flags.output, "output", "o", "table", "table or json")
	return cmd
}

func (f *describeFlags) run(cmd *cobra.Command, args []string) error {
	if err := checkTableOrJSON(f.output); err != nil {
		return err
	}
	c, err := f.cluster.connect()
	if err != nil {
		return err
	}
	details, err := coverage.ReadDetails(cmd.Context(), c, "", clock.RealClock{})
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("read the cluster: %w; with rights in one namespace only, use imagevault status -n NAMESPACE", err)
	} else if err != nil {
		return fmt.Errorf("read the cluster: %w", err)
	}
	image, err := details.Find(args[0])
	if err != nil {
		return err
	}
	found := description{image, append([]string{}, coverage.Warnings(details.Coverage)...)}
	if f.output == "json" {
		err = printJSON(cmd.OutOrStdout(), found)
	} else {
		err = writeDescription(cmd.OutOrStdout(), found, details.ReadAt)
	}
	if err == nil && image.State != coverage.BackedUp {
		return fmt.Errorf("%w: the image is not backed up", errIncomplete)
	}
	return err
}

func writeDescription(out io.Writer, image description, now time.Time) error {
	page := statusPage{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)}
	page.line("Image:", image.Name)
	page.line("State:", map[coverage.State]string{
		coverage.BackedUp: "backed up", coverage.Missing: "not backed up", coverage.NotSelected: "not backed up, and no policy asks for it",
	}[image.State])
	for _, stored := range image.Copies {
		page.imageCopy(stored, image.Registry, now)
	}
	statusSection(page, "Not backed up", "", image.Gaps, page.gap)
	statusSection(page, "Used by", "NAMESPACE\tWORKLOAD\tPODS\tRUNS\tBACKED UP", image.Uses, func(use coverage.Use) {
		_, pinned, _ := strings.Cut(use.Image, "@")
		runs, backedUp := fmt.Sprintf("%.19s", cmp.Or(use.RunningDigest, pinned, "-")), "no"
		if use.State == coverage.BackedUp {
			backedUp = "yes"
		}
		page.line(cmp.Or(use.Namespace, "-"), use.Workload, use.Pods, runs, backedUp)
	})
	if len(image.Uses) == 0 {
		page.line()
		page.line("No workload uses it now.")
	}
	statusSection(page, "Warnings", "", image.Warnings, func(warning string) { page.line(warning) })
	return page.Flush()
}

func (p statusPage) imageCopy(c coverage.Copy, registry string, now time.Time) {
	field := func(name, value string) {
		if value != "" {
			p.line("  "+name+":", value)
		}
	}
	when := func(t time.Time, otherwise string) string {
		if t.IsZero() {
			return otherwise
		}
		return fmt.Sprintf("%s (%s)", t.Format(time.RFC3339), humanize.RelTime(t, now, "ago", "from now"))
	}
	p.line()
	p.line(fmt.Sprintf("Store %s, at %s", c.Store, cmp.Or(c.Location, "an unknown location")))
	field("reference", c.Image)
	field("ClusterImage", c.ClusterImage)
	if !c.Stored {
		field("not stored", c.Reason+": "+c.Message)
		return
	}
	field("digest", c.Digest)
	field("size", formatSize(c.Size))
	field("platforms", strings.Join(c.Platforms, ", "))
	field("missing", c.Missing)
	field("exported", when(c.ExportedAt, ""))
	field("verified", when(c.VerifiedAt, "never read back since its export"))
	field("replicas", strings.Join(c.Replicas, ", "))
	if len(c.FromNodes) > 0 {
		field("source", "copied from nodes: "+some(c.FromNodes, 5))
	} else {
		field("source", registry)
	}
	field("last copy", c.LastCopy)
}
