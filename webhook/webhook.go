// Package webhook is the pod side of the manager: admission, the watch over pods that catches what
// admission did not see, the release of pods that wait, and the rescue of those that cannot pull.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
)

// Options describe the installation.
type Options struct {
	// Namespace and Port are those of the webhook's Service.
	Namespace string
	Port      int32
	// CABundle returns what the API server must trust, given what it trusts now.
	CABundle func(ctx context.Context, published []byte) ([]byte, error)
	// ExemptNamespaces are never held back, beside those that always are.
	ExemptNamespaces []string
	// PatchPods says that the manager has the right to, which lifting a gate takes.
	PatchPods bool
	// MaxPendingImages bounds one namespace's records that were never exported; 0 for no limit.
	MaxPendingImages int
	// RescueAddress is the host[:port] at which nodes reach `serve`, if it runs.
	RescueAddress string
	// Draining is closed a moment before the server stops.
	Draining <-chan struct{}
	Metrics  prometheus.Registerer
}

// exempt lists the namespaces that the cluster, or imagevault itself, cannot come up without.
func (o Options) exempt() []string {
	return slices.Concat([]string{o.Namespace, metav1.NamespaceSystem, "cert-manager"}, o.ExemptNamespaces)
}

func (o Options) validate() error {
	for _, name := range o.ExemptNamespaces {
		// The API server would refuse every entry for it, and no policy would come into force.
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("exempt namespace %q is not a namespace's name; patterns are not supported", name)
		}
	}
	if ref, _ := imageref.Parse(o.RescueAddress + "/image"); o.RescueAddress != "" && ref.Host != o.RescueAddress {
		return fmt.Errorf("rescue address %q is not host[:port]", o.RescueAddress)
	}
	return nil
}

// Setup adds the pod side to the manager.
func Setup(ctx context.Context, mgr ctrl.Manager, options Options) error {
	if err := options.validate(); err != nil {
		return err
	}
	memory, err := newMemory(ctx, mgr, options)
	if err != nil {
		return err
	}
	recorder := newRecorder(mgr.GetClient(), mgr.GetAPIReader(), memory)
	warner := newWarner(mgr, options.Metrics)
	admitter := &admitter{recorder, warner}
	for path, decide := range map[string]decider{
		recordPath: admitter.record, advisePath: admitter.advise, validatePath: admitter.validate, mutatePath: admitter.mutate,
	} {
		mgr.GetWebhookServer().Register(path+"{policy}", admitter.serve(decide))
		mgr.GetWebhookServer().Register(path+"{policy}/{token}", admitter.serve(decide))
	}
	return errors.Join(
		mgr.AddReadyzCheck("caches", func(*http.Request) error { return memory.ready() }),
		mgr.Add(kube.OnEveryReplica(recorder.run)),
		mgr.Add(kube.OnEveryReplica(warner.run)),
		memory.listen(memory.namespaces, onChange(warner.namespaceChanged)),
		setupCapture(mgr, recorder),
		setupReleaser(mgr, recorder),
		setupSweeper(mgr, recorder),
		setupRescue(mgr, memory),
		setupGauges(mgr, memory),
		setupRegistrar(mgr, options),
	)
}
