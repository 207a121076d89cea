package webhook

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/policy"
)

// ReadCoverage judges the pods and workloads of a namespace, or of all, by the manager's rules. It needs no manager.
func ReadCoverage(ctx context.Context, c client.Reader, namespace string) (*Coverage, error) {
	var configuration admissionv1.ValidatingWebhookConfiguration
	if err := c.Get(ctx, client.ObjectKey{Name: kube.Name}, &configuration); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	options, deployment, err := findManager(ctx, c, &configuration)
	if err != nil {
		return nil, err
	}
	var manager *ManagerState
	if deployment != nil {
		manager = &ManagerState{deployment.Namespace, deployment.Status.ReadyReplicas}
	}
	m, err := readMemory(ctx, c, options)
	if meta.IsNoMatchError(err) {
		return nil, errors.New("imagevault is not installed in this cluster: its CRDs are missing")
	} else if err != nil {
		return nil, err
	}
	if namespace != "" && lookup[corev1.Namespace](m.namespaces, namespace) == nil {
		return nil, fmt.Errorf("there is no namespace %q", namespace)
	}
	s := newSurvey(m, manager)
	finder := newHeldBackFinder(m, deployment, &configuration)
	addPod := func(source *corev1.Pod) {
		summary := m.summarise(source)
		s.addPod(source, summary)
		finder.addPod(source, summary)
	}
	if err := eachListed[corev1.PodList](ctx, c, addPod, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	if err := finder.controllers.list(ctx, c, namespace); err != nil {
		return nil, err
	}
	heldBack := finder.find(s.addSlot) // first, because it adds to the totals
	coverage := s.coverage()
	coverage.HeldBack = heldBack
	coverage.RecentlyDenied = finder.recentlyDenied(namespace)
	coverage.Forbidden = finder.controllers.forbidden
	coverage.Bypasses = openBypasses(&configuration, namespace)
	return coverage, nil
}

// findManager reads the options that bear on coverage from the manager's Deployment.
// The webhooks, which no tenant can write, say which namespace that is in.
func findManager(ctx context.Context, c client.Reader, configuration *admissionv1.ValidatingWebhookConfiguration) (options Options, _ *appsv1.Deployment, _ error) {
	if entries := configuration.Webhooks; len(entries) > 0 && entries[0].ClientConfig.Service != nil {
		options.Namespace = entries[0].ClientConfig.Service.Namespace
	}
	var found appsv1.DeploymentList
	err := c.List(ctx, &found, client.InNamespace(options.Namespace), client.MatchingFields{"metadata.name": kube.Name})
	if err != nil || len(found.Items) == 0 {
		return options, nil, err
	}
	deployment := found.Items[0]
	options.Namespace = deployment.Namespace
	options.PatchPods = true // the flag's default
	for _, container := range deployment.Spec.Template.Spec.Containers {
		for _, arg := range container.Args {
			if address, ok := strings.CutPrefix(arg, "--rescue-address="); ok {
				options.RescueAddress = address
			} else if limit, ok := strings.CutPrefix(arg, "--max-pending-images="); ok {
				options.MaxPendingImages, _ = strconv.Atoi(limit) // no manager starts with anything but a number
			} else if names, ok := strings.CutPrefix(arg, "--exempt-namespaces="); ok {
				options.ExemptNamespaces = append(options.ExemptNamespaces, strings.Split(names, ",")...)
			} else if allowed, ok := strings.CutPrefix(arg, "--patch-pods="); ok {
				options.PatchPods, _ = strconv.ParseBool(allowed) // no manager starts with anything but a boolean
			}
		}
	}
	return options, &deployment, nil
}

// newListedMemory has no pods, and informers that never run: they only hold what is put in them.
func newListedMemory(options Options) *memory {
	m := &memory{Options: options, parser: newParser(options)}
	m.images = cache.NewSharedIndexInformer(nil, &v1alpha1.ClusterImage{}, 0, cache.Indexers{indexCovers: m.covers, indexOwed: owedTo})
	m.stores = cache.NewSharedIndexInformer(nil, &v1alpha1.ImageStore{}, 0, nil)
	m.namespaces = cache.NewSharedIndexInformer(nil, &corev1.Namespace{}, 0, nil)
	return m
}

func readMemory(ctx context.Context, c client.Reader, options Options) (*memory, error) {
	m, policies := newListedMemory(options), map[string]*policy.Policy{}
	m.policies.Store(&policies)
	return m, errors.Join(
		eachListed[v1alpha1.ImagePolicyList](ctx, c, func(p *v1alpha1.ImagePolicy) { policies[p.Name] = policy.Compile(p) }),
		eachListed[v1alpha1.ImageStoreList](ctx, c, keepIn(m.stores)),
		eachListed[v1alpha1.ClusterImageList](ctx, c, keepIn(m.images)),
		eachListed[corev1.NamespaceList](ctx, c, keepIn(m.namespaces)),
	)
}

func keepIn(informer cache.SharedIndexInformer) func(client.Object) {
	return func(object client.Object) {
		object.SetManagedFields(nil)
		_ = informer.GetStore().Add(object) // it fails only for an object with no metadata
	}
}

// eachListed lists a page at a time, so that neither side holds all of a large cluster's pods at once.
func eachListed[L any, P interface {
	*L
	client.ObjectList
}, T any](ctx context.Context, c client.Reader, visit func(T), options ...client.ListOption) error {
	for next := ""; ; {
		page := P(new(L))
		if err := c.List(ctx, page, append(options, client.Limit(500), client.Continue(next))...); err != nil {
			return err
		}
		err := meta.EachListItem(page, func(item runtime.Object) error { visit(item.(T)); return nil })
		if next = page.GetContinue(); err != nil || next == "" {
			return err
		}
	}
}
