package exporter

import (
	"bytes"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/task/all"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/lab"
)

// volumes is a fixture whose Jobs run their real code, on a real registry and a directory for each claim.
type volumes struct {
	*fixture
	registry *lab.Registry
	root     string
	// withheld are the kinds of Job that do not run for now.
	withheld []string
}

// newVolumes puts the default store on the claim "first".
func newVolumes(t *testing.T) *volumes {
	v := &volumes{root: t.TempDir()}
	v.registry = lab.StartRegistryIn(t, filepath.Join(v.root, "registry"))
	v.fixture = newFixture(t, func(spec *v1alpha1.ImageStoreSpec) {
		*spec = v1alpha1.ImageStoreSpec{
			Volume: &v1alpha1.VolumeStore{ClaimName: "first"}, Registries: []v1alpha1.Registry{{Host: v.registry.Host, PlainHTTP: true}},
		}
	})
	for _, name := range []string{"first", "second", "third"} {
		v.Add(t, &corev1.PersistentVolumeClaim{ObjectMeta: v.named(name), Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		}})
	}
	return v
}

// addReplica names the ImageStore after its claim.
func (v *volumes) addReplica(claim, of string) *v1alpha1.ImageStore {
	replica := &v1alpha1.ImageStore{
		ObjectMeta: metav1.ObjectMeta{Name: claim},
		Spec:       v1alpha1.ImageStoreSpec{Volume: &v1alpha1.VolumeStore{ClaimName: claim}, ReplicaOf: of},
	}
	v.Add(v.t, replica)
	return replica
}

// runJobs runs each Job that has its order, and waits for the manager to remove it.
func (v *volumes) runJobs() {
	for _, object := range v.jobs() {
		var secret corev1.Secret
		if slices.Contains(v.withheld, object.Labels[jobs.LabelKind]) || v.Get(v.t.Context(), client.ObjectKeyFromObject(&object), &secret) != nil {
			continue
		}
		order, pod := secret.Data[work.OrderFile], object.Spec.Template.Spec
		for i, volume := range pod.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil {
				mounted := `"directory":` + strconv.Quote(pod.Containers[0].VolumeMounts[i].MountPath)
				order = bytes.Replace(order, []byte(mounted), []byte(`"directory":`+strconv.Quote(filepath.Join(v.root, claim.ClaimName))), 1)
			}
		}
		message, err := all.Run(v.t.Context(), order, log.New(v.t.Output(), object.Name+" ", 0)).Encode()
		require.NoError(v.t, err)
		job{Job: &object, f: v.fixture}.exit(corev1.ContainerStateTerminated{Message: string(message)})
	}
}

// runUntil is kubetest.Await with Jobs running meanwhile.
func runUntil[T any, P interface {
	*T
	client.Object
}](v *volumes, like P, holds func(P) bool) P {
	v.t.Helper()
	return kubetest.Await(v.t, v, like, func(object P) bool {
		if holds(object) {
			return true
		}
		v.runJobs()
		return false
	})
}

func (v *volumes) awaitCaughtUp(replica *v1alpha1.ImageStore, reason string) *v1alpha1.ImageStore {
	v.t.Helper()
	return runUntil(v, replica, func(replica *v1alpha1.ImageStore) bool {
		c := meta.FindStatusCondition(replica.Status.Conditions, v1alpha1.ConditionCaughtUp)
		return c != nil && c.Reason == reason && c.ObservedGeneration == replica.Generation && (c.Status == metav1.ConditionTrue) == (reason == "CaughtUp")
	})
}

func (v *volumes) awaitPhase(image *v1alpha1.ClusterImage, phase v1alpha1.Phase) *v1alpha1.ClusterImage {
	v.t.Helper()
	return runUntil(v, image, func(image *v1alpha1.ClusterImage) bool { return image.Status.Phase == phase })
}

// backUp pushes a new image and has it exported.
func (v *volumes) backUp(name string) *v1alpha1.ClusterImage {
	v.t.Helper()
	reference := v.registry.Host + "/" + name
	lab.PushImage(v.t, reference)
	return v.awaitPhase(v.addImage(reference), v1alpha1.PhaseExported)
}

func (v *volumes) snapshot(name string, of *v1alpha1.ClusterImage) *v1alpha1.ClusterImageExport {
	v.t.Helper()
	namespace := v.Namespace(v.t, nil)
	v.Add(v.t, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: of.Spec.Image}}},
	})
	export := v.addExport(name, v1alpha1.ClusterImageExportSpec{Namespaces: []v1alpha1.NamespaceName{v1alpha1.NamespaceName(namespace)}})
	return runUntil(v, export, func(export *v1alpha1.ClusterImageExport) bool { return export.Status.Phase == v1alpha1.PhaseExported })
}

func (v *volumes) open(claim string) *store.Store {
	s, err := store.Open(v.t.Context(), directory.New(filepath.Join(v.root, claim)))
	require.NoError(v.t, err)
	return s
}

// find returns the image as a claim has it.
func (v *volumes) find(claim string, image *v1alpha1.ClusterImage) (store.Image, error) {
	ref, err := imageref.Parse(image.Spec.Image)
	require.NoError(v.t, err)
	return v.open(claim).Find(v.t.Context(), ref)
}

func (v *volumes) has(claim string, image *v1alpha1.ClusterImage) bool {
	_, err := v.find(claim, image)
	return err == nil
}

func (v *volumes) layerFile(claim string, image *v1alpha1.ClusterImage) string {
	found, err := v.find(claim, image)
	require.NoError(v.t, err)
	return filepath.Join(v.root, claim, layout.Blob(found.Root.Layers()[0].Digest))
}

// request gives an annotation of a store a new value.
func (v *volumes) request(store *v1alpha1.ImageStore, annotation string) {
	kubetest.Edit(v.t, v, store, func(store *v1alpha1.ImageStore) {
		store.Annotations = map[string]string{annotation: time.Now().String()}
	})
}

// spoil gives a layer of the image wrong bytes. The function that it returns says whether the right ones are back.
func (v *volumes) spoil(claim string, image *v1alpha1.ClusterImage) (intact func() bool) {
	file := v.layerFile(claim, image)
	right, err := os.ReadFile(file)
	require.NoError(v.t, err)
	require.NoError(v.t, os.WriteFile(file, make([]byte, len(right)), 0o600))
	return func() bool {
		now, err := os.ReadFile(file)
		return err == nil && bytes.Equal(now, right)
	}
}

func (v *volumes) loseUpstream() {
	require.NoError(v.t, os.RemoveAll(filepath.Join(v.root, "registry", "docker")))
}
