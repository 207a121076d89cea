package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/workload"
)

// tenantReport is the status for someone who may read only one namespace.
type tenantReport struct {
	Complete  bool                  `json:"complete"`
	Namespace string                `json:"namespace"`
	UpdatedAt time.Time             `json:"updatedAt,omitzero"`
	Summary   v1alpha1.ImageSummary `json:"summary"`
	Images    []v1alpha1.ImageState `json:"images"`
	// WebhookFailed names the workloads that are held back although their images may be backed up.
	WebhookFailed []string `json:"webhookFailed"`
}

// runAsTenant shows a namespace's ImageReport. Forbidden says why the cluster cannot be read.
func (f *statusFlags) runAsTenant(cmd *cobra.Command, c client.Client, forbidden error) error {
	if f.namespace == "" {
		return fmt.Errorf("read the cluster: %w; with rights in one namespace only, add -n NAMESPACE", forbidden)
	}
	if f.output == "html" || f.store.named() {
		return fmt.Errorf("that takes the right to read the whole cluster: %w", forbidden)
	}
	report, err := readTenantReport(cmd.Context(), c, f.namespace)
	if err != nil {
		return err
	}
	if report.WebhookFailed, err = coverage.FailedCalls(cmd.Context(), c, f.namespace); err != nil {
		return fmt.Errorf("look for held-back workloads, which takes the role view: %w", err)
	}
	summary := report.Summary
	report.Complete = summary.Failed+summary.Pending == 0 && len(report.WebhookFailed) == 0 && (summary.NotCovered == 0 || f.selectedOnly)
	if f.output == "json" {
		err = printJSON(cmd.OutOrStdout(), report)
	} else {
		err = report.write(cmd.OutOrStdout())
	}
	if err == nil && !report.Complete {
		return errIncomplete
	}
	return err
}

func readTenantReport(ctx context.Context, c client.Client, namespace string) (*tenantReport, error) {
	var stored v1alpha1.ImageReport
	switch err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: v1alpha1.ImageReportName}, &stored); {
	case meta.IsNoMatchError(err):
		return nil, errors.New("the cluster has no kind ImageReport: ask an administrator to install imagevault, or to apply its new CRDs")
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, fmt.Errorf("read the namespace's report: %w", err)
	case time.Since(stored.UpdatedAt.Time) > 2*v1alpha1.ImageReportRefresh:
		return nil, fmt.Errorf("the namespace's report is from %s, so imagevault's manager seems to be down: ask an administrator", stored.UpdatedAt.UTC().Format(time.RFC3339))
	}
	report := &tenantReport{Namespace: namespace, UpdatedAt: stored.UpdatedAt.Time, Summary: stored.Summary, Images: append([]v1alpha1.ImageState{}, stored.Images...)}
	if stored.Summary.Total() > len(stored.Images) {
		return report, nil
	}
	return report, report.addUnreported(ctx, c)
}

// addUnreported keeps a report from before the last deployment from passing for complete.
func (r *tenantReport) addUnreported(ctx context.Context, c client.Client) error {
	inUse := sets.New[string]()
	err := workload.List(ctx, c, workload.Scope{Namespace: r.Namespace}, func(w workload.Workload) {
		for _, reference := range w.References {
			if ref, err := imageref.Parse(reference.Image); err == nil && !w.Past && !isRescued(w, reference.Image) {
				inUse.Insert(ref.String())
			}
		}
	})
	if err != nil {
		return fmt.Errorf("compare the report with the namespace, which takes the role view: %w", err)
	}
	for i, image := range r.Images {
		if image.Unused && inUse.Has(image.Image) {
			r.Images[i].Unused = false
			r.Images[i].State = v1alpha1.StatePending
			r.Summary.Unused--
			r.Summary.Pending++
		}
		inUse.Delete(image.Image)
	}
	for _, image := range sets.List(inUse) {
		r.Images = append(r.Images, v1alpha1.ImageState{Image: image, State: v1alpha1.StatePending, Message: "The manager has not reported on it yet."})
		r.Summary.Pending++
	}
	return nil
}

// isRescued is true for an image that rescue has replaced, whose copy the report names by its digest.
func isRescued(w workload.Workload, image string) bool {
	if w.Pod != nil {
		for key, original := range w.Pod.Annotations {
			if original == image && strings.HasPrefix(key, v1alpha1.AnnotationOriginal) {
				return true
			}
		}
	}
	return false
}

func (r *tenantReport) write(out io.Writer) error {
	summary := r.Summary
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Namespace %s has %d of %d images backed up.\n", r.Namespace, summary.Exported, summary.Total()-int(summary.Unused))
	if !r.UpdatedAt.IsZero() {
		fmt.Fprintf(table, "The manager reported this at %s.\n", r.UpdatedAt.UTC().Format(time.RFC3339))
	}
	for _, name := range r.WebhookFailed {
		fmt.Fprintf(table, "%s is held back, because the API server could not call imagevault's webhook. If that lasts, ask an administrator.\n", kube.PlainText(name))
	}
	if len(r.Images) > 0 {
		fmt.Fprintln(table, "\nIMAGE\tSTATE\tDETAIL")
	}
	for _, image := range r.Images {
		state := string(image.State)
		if image.Unused {
			state += ", unused"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", kube.PlainText(image.Image), state, cmp.Or(kube.PlainText(image.Message), "-"))
	}
	if more := summary.Total() - len(r.Images); more > 0 {
		fmt.Fprintf(table, "and %d more\n", more)
	}
	return table.Flush()
}
