package registrar

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/webhookconfig"
)

const (
	probeInterval = 30 * time.Second
	// Probes fail for a moment whenever a manager starts, or its entries change. For gracePeriod that is not reported, and
	// for quickPeriod they are repeated quickly, so that a new policy soon comes into force.
	gracePeriod = 5 * time.Second
	quickPeriod = time.Minute
	quickRetry  = 250 * time.Millisecond
	slowRetry   = 5 * time.Second
	// callsPerReplica makes it all but certain that a probe meets every replica that the Service ever picks.
	callsPerReplica = 10
)

// prober finds out whether the API server's calls arrive. The manager cannot test that path itself, because a firewall may stand
// only between the control plane and the nodes. So it sends a dry run that the probe's entry matches, and that the webhook denies.
type prober struct {
	client client.Client
	live   client.Reader
	clock  clock.PassiveClock
	// namespace is that of the manager's Deployment.
	namespace string
	// listenPort is the one that a firewall must let through.
	listenPort int32
	// exported are the names of ClusterImages that each replica must know to be exported.
	exported []string

	// condition is WebhookReachable. Its status is empty until this manager knows.
	condition metav1.Condition
	// failingSince is zero unless the last probe failed.
	failingSince time.Time
	nextAt       time.Time
	// rollingOut is true if old pods may have answered the last probe. Their successors may have a port that is blocked.
	rollingOut bool
}

// ConfirmExported returns an error unless the API server's calls arrive, and every replica that they reach knows these
// ClusterImages to be exported. The error is fit for a tenant to read.
func ConfirmExported(ctx context.Context, mgr ctrl.Manager, namespace string, clusterImages []string) error {
	p := prober{client: mgr.GetClient(), live: mgr.GetAPIReader(), namespace: namespace, exported: clusterImages}
	switch err := p.probe(ctx); {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), webhookconfig.ProbeBehind):
		return errors.New(webhookconfig.ProbeBehind)
	}
	return errors.New("the API server cannot call imagevault's webhook")
}

func (p *prober) failing() bool { return !p.failingSince.IsZero() }

// forget drops what is known, which was about another address or CA. The API server needs a moment to use the new one.
func (p *prober) forget() {
	p.condition = metav1.Condition{}
	p.failingSince = time.Time{}
	p.nextAt = p.clock.Now().Add(quickRetry)
}

// probeIfDue reports whether calls have just arrived at the pods that will stay. With urgent, an earlier success does not put the probe off.
func (p *prober) probeIfDue(ctx context.Context, urgent bool) (proved bool) {
	began := p.clock.Now()
	if began.Before(p.nextAt) && (!urgent || p.failing()) {
		return false
	}
	err := p.probe(ctx)
	now := p.clock.Now()
	if err == nil {
		p.failingSince = time.Time{}
		p.nextAt = now.Add(probeInterval)
		p.condition = reachable(metav1.ConditionTrue, "Called", "The API server's calls reach the webhook.")
		if p.rollingOut && urgent {
			p.nextAt = now.Add(time.Second)
		}
		return !p.rollingOut
	}
	if !p.failing() {
		p.failingSince = began
	}
	p.nextAt = now.Add(slowRetry)
	if now.Sub(p.failingSince) < quickPeriod {
		p.nextAt = now.Add(quickRetry)
	}
	if now.Sub(p.failingSince) >= gracePeriod {
		p.condition = p.explain(err)
	}
	return false
}

// probe makes calls until one fails, or every ready replica has answered.
func (p *prober) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*closedTimeoutSeconds*time.Second)
	defer cancel()
	var managers appsv1.DeploymentList
	if err := p.live.List(ctx, &managers, client.InNamespace(p.namespace), client.MatchingFields{"metadata.name": kube.Name}); err != nil {
		return err
	}
	replicas := 1
	p.rollingOut = false
	for _, manager := range managers.Items {
		replicas = max(replicas, int(manager.Status.ReadyReplicas))
		p.rollingOut = manager.Status.ObservedGeneration < manager.Generation || manager.Status.UpdatedReplicas < manager.Status.Replicas
	}
	answered := sets.New[string]()
	for calls := 0; len(answered) < replicas && calls < callsPerReplica*replicas; calls++ {
		replica, err := p.call(ctx)
		if err != nil {
			return err
		}
		answered.Insert(replica)
	}
	return nil
}

func (p *prober) call(ctx context.Context) (replica string, _ error) {
	err := p.client.Create(ctx, &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: "webhook-probe-", Labels: map[string]string{webhookconfig.LabelProbe: "true"},
			Annotations: map[string]string{webhookconfig.AnnotationProbeExported: strings.Join(p.exported, ",")},
		},
		Spec: v1alpha1.ClusterImageSpec{Image: "imagevault.invalid/probe:1"},
	}, client.DryRunAll)
	if err == nil {
		return "", errors.New("it passed without a call to the webhook")
	}
	if _, replica, answered := strings.Cut(err.Error(), webhookconfig.ProbeAnswer); answered {
		return replica, nil
	}
	return "", err
}

func (p *prober) explain(err error) metav1.Condition {
	_, cause, ours := strings.Cut(err.Error(), fmt.Sprintf("failed calling webhook %q: ", webhookconfig.ProbeEntry))
	if !ours {
		return reachable(metav1.ConditionUnknown, "ProbeFailed", fmt.Sprintf("A dry run that creates a ClusterImage could not test the webhook: %.500s.", err))
	}
	return reachable(metav1.ConditionFalse, "CallFailed", fmt.Sprintf(
		"The API server cannot call the webhook. If the manager's pods are ready, open TCP port %d from the control plane to them, or set the "+
			"chart's webhook.port or hostNetwork. Its error was: %.500s.", p.listenPort, strings.TrimPrefix(cause, "failed to call webhook: ")))
}

func reachable(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: v1alpha1.ConditionWebhookReachable, Status: status, Reason: reason, Message: message}
}
