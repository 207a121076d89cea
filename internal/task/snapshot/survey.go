package snapshot

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/task"
	"github.com/imagevault/imagevault/internal/workload"
)

// survey gathers what a cluster refers to.
type survey struct {
	live        client.Reader
	filter      imageref.Filter
	images      map[string]*mentions
	accounts    map[client.ObjectKey][]string
	controllers controllers
}

// mentions are all those of one reference.
type mentions struct {
	namespaces sets.Set[string]
	secrets    []imagestate.Use
	uses       map[use]bool
	runs       map[digest.Digest]*digestRuns
}

// digestRuns is where one digest of a tag runs, and when its newest pod started.
type digestRuns struct {
	namespaces sets.Set[string]
	since      time.Time
	reportedAs string
}

func surveyCluster(ctx context.Context, cluster *task.Cluster, spec *v1alpha1.ClusterImageExportSpec, filter imageref.Filter) (list []wanted, err error) {
	s := &survey{cluster.Live, filter, map[string]*mentions{}, map[client.ObjectKey][]string{}, controllers{}}
	namespaces := spec.Namespaces
	if len(namespaces) == 0 {
		namespaces = []v1alpha1.NamespaceName{""} // all of them
	}
	for _, namespace := range namespaces {
		scope := workload.Scope{Namespace: string(namespace), Custom: cluster.CustomWorkloads, Additional: cluster.AdditionalImages, Revisions: true}
		listErr := workload.List(ctx, cluster.Live, scope, func(w workload.Workload) {
			switch {
			case err != nil || slices.Contains(spec.ExcludedNamespaces, v1alpha1.NamespaceName(w.Namespace)):
			case w.Err != nil:
				list = append(list, wanted{Image: path.Join(w.Namespace, w.String()), Unreadable: w.Err.Error(), Usage: usageIn(sets.New(w.Namespace).Delete(""))})
			default:
				err = s.addWorkload(ctx, w)
			}
		})
		if err = errors.Join(err, listErr); err != nil {
			return nil, err
		}
	}
	for _, image := range spec.AdditionalImages {
		s.mention(image)
	}
	for _, image := range slices.Sorted(maps.Keys(s.images)) {
		digests := s.images[image].wanted(image)
		assignWorkloads(digests, s.images[image].uses, s.controllers)
		list = append(list, digests...)
	}
	fitWorkloads(list)
	return list, nil
}

// mention returns nil for an image that is filtered out. An invalid one stays, to be reported.
func (s *survey) mention(image string) *mentions {
	if ref, err := imageref.Parse(image); err == nil {
		if image = ref.String(); !s.filter.Match(ref) {
			return nil
		}
	}
	if s.images[image] == nil {
		s.images[image] = &mentions{namespaces: sets.New[string](), uses: map[use]bool{}, runs: map[digest.Digest]*digestRuns{}}
	}
	return s.images[image]
}

func (s *survey) addWorkload(ctx context.Context, w workload.Workload) error {
	by := s.controllers.add(w)
	for _, reference := range w.References {
		m := s.mention(reference.Image)
		if m == nil {
			continue
		}
		runs, running := runsOf(w.Pod, reference.Image), isRunning(w, reference.Image)
		if len(runs) == 0 {
			m.uses[use{by, "", running}] = true
		}
		if w.Namespace == "" {
			continue
		}
		secrets, err := s.pullSecrets(ctx, w.Namespace, reference)
		if err != nil {
			return err
		}
		m.namespaces.Insert(w.Namespace)
		m.addSecrets(w.Namespace, secrets)
		for _, run := range runs {
			m.addRun(w.Pod, run)
			m.uses[use{by, run.Digest, running}] = true
		}
	}
	return nil
}

// pullSecrets adds to a workload's own those that its pods would get from their service account.
func (s *survey) pullSecrets(ctx context.Context, namespace string, reference workload.Reference) ([]string, error) {
	key := client.ObjectKey{Namespace: namespace, Name: reference.ServiceAccount}
	if _, known := s.accounts[key]; !known && key.Name != "" {
		var account corev1.ServiceAccount
		if err := s.live.Get(ctx, key, &account); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		s.accounts[key] = workload.PullSecrets(account.ImagePullSecrets)
	}
	return slices.Concat(reference.PullSecrets, s.accounts[key]), nil
}

// runsOf reads what a pod's containers run under a bare tag. The pod may be nil.
func runsOf(pod *corev1.Pod, image string) (runs []workload.Run) {
	ref, err := imageref.Parse(image)
	if pod == nil || err != nil || ref.Digest != "" {
		return nil
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		run := workload.RunOf(&status, ref, workload.Describes(&status, ref, pod.Generation))
		// A digest from another repository may not exist in this one, so the tag stands for it.
		if run.Digest != "" && !run.Foreign &&
			slices.ContainsFunc(containers, func(c corev1.Container) bool {
				return c.Name == status.Name && workload.Original(&c, pod.Annotations) == image
			}) {
			runs = append(runs, run)
		}
	}
	return runs
}

func (m *mentions) addSecrets(namespace string, secrets []string) {
	added := imagestate.Use{Request: imagestate.Request{Namespace: namespace, PullSecrets: secrets}}
	if len(added.PullSecrets) > 0 && !slices.ContainsFunc(m.secrets, added.Equal) {
		m.secrets = append(m.secrets, added)
	}
}

func (m *mentions) addRun(pod *corev1.Pod, run workload.Run) {
	if m.runs[run.Digest] == nil {
		m.runs[run.Digest] = &digestRuns{namespaces: sets.New[string](), reportedAs: run.ReportedAs}
	}
	runs := m.runs[run.Digest]
	runs.namespaces.Insert(pod.Namespace)
	if started := pod.Status.StartTime; started != nil && started.After(runs.since) {
		runs.since = started.Time
	}
}

// wanted has each digest that runs, the newest first. That one also stands for the namespaces that run none.
func (m *mentions) wanted(image string) (list []wanted) {
	secrets := imagestate.PullSecrets(m.secrets)
	if len(m.runs) == 0 {
		return []wanted{{Image: image, Usage: usageIn(m.namespaces), Secrets: secrets}}
	}
	digests := slices.SortedFunc(maps.Keys(m.runs), func(a, b digest.Digest) int {
		return cmp.Or(m.runs[b].since.Compare(m.runs[a].since), cmp.Compare(a, b))
	})
	idle := m.namespaces
	for _, runs := range m.runs {
		idle = idle.Difference(runs.namespaces)
	}
	for _, running := range digests {
		runs := m.runs[running]
		list = append(list, wanted{Image: image, Running: running, ReportedAs: runs.reportedAs, Usage: usageIn(runs.namespaces.Union(idle)), Secrets: secrets})
		idle = nil
	}
	return list
}

func usageIn(namespaces sets.Set[string]) snapshots.Usage {
	return snapshots.Usage{Namespaces: sets.List(namespaces)}
}
