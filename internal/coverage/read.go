package coverage

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/workload"
)

// Read checks the pods and workloads of a namespace, or of all if it is "", by the manager's rules. It needs no manager.
func Read(ctx context.Context, c client.Reader, namespace string, clock clock.Clock) (*Coverage, error) {
	coverage, _, err := read(ctx, c, namespace, clock, nil)
	return coverage, err
}

// read also fills uses, unless that is nil.
func read(ctx context.Context, c client.Reader, namespace string, clock clock.Clock, uses *useIndex) (*Coverage, *inventory.Inventory, error) {
	var configuration admissionv1.ValidatingWebhookConfiguration
	if err := c.Get(ctx, client.ObjectKey{Name: kube.Name}, &configuration); client.IgnoreNotFound(err) != nil {
		return nil, nil, err
	}
	installation, deployment, err := findManager(ctx, c, &configuration)
	if err != nil {
		return nil, nil, err
	}
	var manager *ManagerState
	if deployment != nil {
		manager = &ManagerState{deployment.Namespace, deployment.Status.ReadyReplicas}
	}
	listed := inventory.NewStatic(installation, clock)
	policies, err := listed.Load(ctx, c)
	if meta.IsNoMatchError(err) {
		return nil, nil, errors.New("imagevault is not installed in this cluster: its CRDs are missing")
	} else if err != nil {
		return nil, nil, err
	}
	cluster := listed.Inventory
	if namespace != "" && cluster.Namespace(namespace) == nil {
		return nil, nil, fmt.Errorf("there is no namespace %q", namespace)
	}
	nodes, err := readNodePlatforms(ctx, c, cluster)
	if err != nil {
		return nil, nil, err
	}
	s := newSurvey(cluster, manager, nodes, uses)
	finder := newHeldBackFinder(cluster, deployment, &configuration)
	templates := newTemplateSurvey(cluster)
	scope := workload.Scope{Namespace: namespace, Custom: cluster.CustomWorkloads, Additional: cluster.AdditionalImages, Unreadable: templates.addUnread}
	err = workload.List(ctx, c, scope, func(w workload.Workload) {
		if w.Pod == nil {
			templates.add(w)
			return
		}
		summary := cluster.Summarise(w.Pod)
		listed.AddRuns(summary)
		s.addPod(w.Pod, summary)
		finder.addPod(w.Pod, summary)
	})
	if err != nil {
		return nil, nil, err
	}
	if err := finder.controllers.list(ctx, c, namespace); err != nil {
		return nil, nil, err
	}
	heldBack := finder.find(s.addDenied) // first, because it adds to the totals
	coverage := s.coverage()
	coverage.WithoutPods = templates.result(s)
	if namespace == "" {
		coverage.PauseImages = templates.pauseImages()
	}
	coverage.HeldBack = heldBack
	coverage.RecentlyDenied = finder.recentlyDenied(namespace)
	coverage.Forbidden = finder.controllers.forbidden
	coverage.Bypasses = openBypasses(&configuration, namespace, clock.Now())
	coverage.PolicyProblems = policyProblems(policies)
	return coverage, cluster, nil
}

// findManager reads the manager's settings from the arguments in its Deployment, which is nil if there is none.
// The webhooks, which no tenant can write, say which namespace that is in.
func findManager(ctx context.Context, c client.Reader, configuration *admissionv1.ValidatingWebhookConfiguration) (installation inventory.Installation, _ *appsv1.Deployment, _ error) {
	if entries := configuration.Webhooks; len(entries) > 0 && entries[0].ClientConfig.Service != nil {
		installation.OwnNamespace = entries[0].ClientConfig.Service.Namespace
	}
	installation.CustomWorkloads = workload.DefaultCustom()
	var found appsv1.DeploymentList
	err := c.List(ctx, &found, client.InNamespace(installation.OwnNamespace), client.MatchingFields{"metadata.name": kube.Name})
	if err != nil || len(found.Items) == 0 {
		return installation, nil, err
	}
	deployment := found.Items[0]
	installation.OwnNamespace = deployment.Namespace
	installation.PatchPods = true // the flag's default
	for _, container := range deployment.Spec.Template.Spec.Containers {
		for _, arg := range container.Args {
			if address, ok := strings.CutPrefix(arg, "--rescue-address="); ok {
				installation.RescueAddress = address
			} else if limit, ok := strings.CutPrefix(arg, "--max-pending-images="); ok {
				installation.MaxPendingImages, _ = strconv.Atoi(limit) // no manager starts with anything but a number
			} else if names, ok := strings.CutPrefix(arg, "--exempt-namespaces="); ok {
				installation.ExemptNamespaces = append(installation.ExemptNamespaces, splitList(names)...)
			} else if allowed, ok := strings.CutPrefix(arg, "--patch-pods="); ok {
				installation.PatchPods, _ = strconv.ParseBool(allowed) // no manager starts with anything but a boolean
			} else if names, ok := strings.CutPrefix(arg, "--custom-workloads="); ok {
				installation.CustomWorkloads, _ = workload.ParseCustom(splitList(names)) // no manager starts with an invalid name
			} else if images, ok := strings.CutPrefix(arg, "--additional-images="); ok {
				installation.AdditionalImages = append(installation.AdditionalImages, splitList(images)...)
			}
		}
	}
	return installation, &deployment, nil
}

func splitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
}
