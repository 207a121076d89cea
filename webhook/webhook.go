// Package webhook is the pod side of the manager. Setup wires its parts, which share one read-only
// inventory of the cluster:
//
//   - registrar tells the API server which pods to send to the webhook, and proves that its calls arrive
//   - admission answers those calls, and warner reports what Enforce would have denied
//   - capture turns the images that pods and templates ask for, and those that run, into ClusterImages
//   - gate lifts the scheduling gate of a pod once its images are exported
//   - rescue points containers that cannot pull their image at the stored copy
//   - disuse counts how long nothing has referred to each image
//   - lost tells the images that their registry has lost which nodes still run them
//   - request has the images of ImageRequests exported, and report keeps each namespace's ImageReport
package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/workload"
	"github.com/imagevault/imagevault/webhook/internal/admission"
	"github.com/imagevault/imagevault/webhook/internal/capture"
	"github.com/imagevault/imagevault/webhook/internal/disuse"
	"github.com/imagevault/imagevault/webhook/internal/gate"
	"github.com/imagevault/imagevault/webhook/internal/lost"
	"github.com/imagevault/imagevault/webhook/internal/registrar"
	"github.com/imagevault/imagevault/webhook/internal/report"
	"github.com/imagevault/imagevault/webhook/internal/request"
	"github.com/imagevault/imagevault/webhook/internal/rescue"
	"github.com/imagevault/imagevault/webhook/internal/warner"
)

// Options describe the installation.
type Options struct {
	// Namespace and Port are those of the webhook's Service.
	Namespace string
	Port      int32
	// ListenPort is that of the manager's pods, which messages ask to have opened. It is Port if 0.
	ListenPort int32
	// CABundle returns the CA certificates that the API server must trust, given those that it trusts now.
	CABundle func(ctx context.Context, published []byte) ([]byte, error)
	// ExemptNamespaces are never held back. Nor are Namespace, kube-system and cert-manager. One that ends in "*" is a prefix.
	ExemptNamespaces []string
	// PatchPods is true if RBAC lets the manager patch pods. Wait mode and rescue need it.
	PatchPods bool
	// MaxPendingImages limits how many never-exported ClusterImages one namespace may cause. 0 means no limit.
	MaxPendingImages int
	// RescueAddress is the host[:port] at which nodes reach `serve`. Leave it empty if that does not run.
	RescueAddress string
	// NodeProxy is true if the node proxy listens at that address. It decides what RescueReady advises.
	NodeProxy bool
	// CustomWorkloads names the CRDs whose objects' images are captured, as in "rollouts.argoproj.io".
	CustomWorkloads []string
	// AdditionalImages are kept in the ImageStore named default, although nothing names them.
	AdditionalImages []string
	// Draining is closed a moment before the server stops.
	Draining <-chan struct{}
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

func (o Options) validate() error {
	for _, name := range o.ExemptNamespaces {
		// The API server would refuse every webhook entry that names it, and no policy would come into force.
		if err := inventory.CheckExemption(name); err != nil {
			return err
		}
	}
	if ref, _ := imageref.Parse(o.RescueAddress + "/image"); o.RescueAddress != "" && ref.Host != o.RescueAddress {
		return fmt.Errorf("rescue address %q is not host[:port]", o.RescueAddress)
	}
	for _, image := range o.AdditionalImages {
		if _, err := imageref.Parse(image); err != nil {
			return fmt.Errorf("additional images: %w", err)
		}
	}
	return nil
}

func (o Options) installation() (inventory.Installation, error) {
	custom, err := workload.ParseCustom(o.CustomWorkloads)
	return inventory.Installation{
		OwnNamespace:     o.Namespace,
		ExemptNamespaces: o.ExemptNamespaces,
		PatchPods:        o.PatchPods,
		MaxPendingImages: o.MaxPendingImages,
		RescueAddress:    o.RescueAddress,
		NodeProxy:        o.NodeProxy,
		CustomWorkloads:  custom,
		AdditionalImages: o.AdditionalImages,
	}, errors.Join(err, o.validate())
}

// Setup adds the pod side to the manager.
func Setup(ctx context.Context, mgr ctrl.Manager, options Options) error {
	installation, err := options.installation()
	if err != nil {
		return err
	}
	watch, err := inventory.NewWatch(ctx, mgr, installation, clock.RealClock{})
	if err != nil {
		return err
	}
	recorder, err := capture.Setup(mgr, watch)
	if err != nil {
		return err
	}
	warnings, err := warner.Setup(mgr, watch, options.Metrics)
	if err != nil {
		return err
	}
	admission.New(admission.Config{
		Inventory: watch.Inventory,
		Ready:     watch.Ready,
		Recorder:  recorder,
		Warner:    warnings,
		Draining:  options.Draining,
		Metrics:   options.Metrics,
		Log:       mgr.GetLogger().WithName("admission"),
	}).Register(mgr.GetWebhookServer().Register)
	return errors.Join(
		mgr.AddReadyzCheck("caches", func(*http.Request) error { return watch.Ready() }),
		gate.Setup(mgr, watch, recorder),
		disuse.Setup(mgr, watch),
		lost.Setup(mgr, watch),
		request.Setup(mgr, watch, recorder),
		report.Setup(mgr, watch),
		rescue.Setup(mgr, watch, options.Metrics),
		coverage.SetupGauges(mgr, watch, options.Metrics),
		registrar.Setup(mgr, registrar.Config{
			Installation: installation,
			Port:         options.Port,
			ListenPort:   cmp.Or(options.ListenPort, options.Port),
			CABundle:     options.CABundle,
			Clock:        watch.Inventory.Clock,
		}),
	)
}
