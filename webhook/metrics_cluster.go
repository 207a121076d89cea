package webhook

import (
	"context"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
)

var (
	runningImages = prometheus.NewDesc("imagevault_running_images", "Images that pods run and that a policy sends to the store.", []string{"store"}, nil)
	runningAtRisk = prometheus.NewDesc("imagevault_running_images_without_backup", "Running images that are not exported.", []string{"store"}, nil)
	longestWait   = prometheus.NewDesc("imagevault_longest_backup_wait_seconds", "The age of the oldest running image that is not exported, or 0.", []string{"store"}, nil)
	rescuedNow    = prometheus.NewDesc("imagevault_rescued_containers", "Containers that use the stored copy of their image.", nil, nil)
	rescueProved  = prometheus.NewDesc("imagevault_rescue_ready", "1 if a policy that rescues has the condition RescueReady, or else 0.", []string{"policy"}, nil)
)

func setupGauges(mgr ctrl.Manager, m *memory) error {
	if m.Metrics == nil {
		return nil
	}
	return m.Metrics.Register(&kube.ClusterGauges{
		Elected: mgr.Elected(), Gauges: []*prometheus.Desc{runningImages, runningAtRisk, longestWait, rescuedNow, rescueProved},
		Measure: func(ctx context.Context, set kube.SetGauge) error {
			if err := m.ready(); err != nil {
				return err
			}
			m.measurePods(set)
			return measurePolicies(ctx, mgr.GetCache(), set)
		},
	})
}

// runningImage is counted once, however many pods run it. A tag counts for each digest that runs under it.
type runningImage struct {
	store, name string
	digest      digest.Digest
}

// oldestUse is an image's place in the oldest pod that runs it, and when that pod was created.
type oldestUse struct {
	slot
	since time.Time
}

func (m *memory) measurePods(set kube.SetGauge) {
	running, rescued := map[runningImage]oldestUse{}, 0.0
	for _, object := range m.pods.GetStore().List() {
		p := object.(*pod)
		for _, s := range p.slots {
			if s.err != nil || !s.started && s.containerID == 0 || !p.endedAt.IsZero() {
				continue
			}
			rescued += kube.OneIf(s.ticket != "")
			for _, store := range m.storesFor(p, s.ref) {
				key := runningImage{store, s.name, s.run.Digest}
				if oldest, known := running[key]; !known || oldest.since.After(p.CreationTimestamp.Time) {
					running[key] = oldestUse{s, p.CreationTimestamp.Time}
				}
			}
		}
	}
	set(rescuedNow, rescued)
	m.measureRunning(running, set)
}

// measureRunning judges as `imagevault status` does, to which the alert sends people.
func (m *memory) measureRunning(running map[runningImage]oldestUse, set kube.SetGauge) {
	all, atRisk, waits := map[string]float64{}, map[string]float64{}, map[string]float64{}
	for _, store := range m.stores.GetStore().ListKeys() {
		all[store] = 0
	}
	for key, used := range running {
		all[key.store]++
		if missing, lacking := m.lackIn(key.store, used.slot); lacking {
			if record := m.recordFor(missing); record != nil {
				used.since = record.CreationTimestamp.Time // pods come and go
			}
			atRisk[key.store]++
			waits[key.store] = max(waits[key.store], time.Since(used.since).Seconds())
		}
	}
	for store, count := range all {
		set(runningImages, count, store)
		set(runningAtRisk, atRisk[store], store)
		set(longestWait, waits[store], store)
	}
}

// measurePolicies reads the cache, because memory does not follow a policy's status.
func measurePolicies(ctx context.Context, cached client.Reader, set kube.SetGauge) error {
	var policies v1alpha1.ImagePolicyList
	err := cached.List(ctx, &policies, client.UnsafeDisableDeepCopy)
	for _, policy := range policies.Items {
		if policy.Spec.Rescue != v1alpha1.RescueNever {
			set(rescueProved, kube.OneIf(meta.IsStatusConditionTrue(policy.Status.Conditions, v1alpha1.ConditionRescueReady)), policy.Name)
		}
	}
	return err
}
