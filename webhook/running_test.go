package webhook

import (
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
)

// run plays a node that has started a new pod.
func (f *fixture) run(image, imageID string) {
	pod := f.pod(image)
	f.Add(f.t, pod)
	kubetest.EditStatus(f.t, f, pod, func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, ContainerID: "containerd://1", Image: image, ImageID: imageID}}
	})
}

func TestRunningDigestIsNotedAndGetsARecordIfTheTagDoesNotFollow(t *testing.T) {
	const tag = "registry.test/app:1"
	f, moved := newFixture(t), digest.FromString("moved").String()
	f.addPolicy("default", v1alpha1.ImagePolicySpec{Includes: []v1alpha1.Glob{tag, "*/last"}})
	f.Add(t, f.pod(tag))
	f.export(tag)
	f.recorded()
	version := f.awaitRecord(tag).ResourceVersion
	f.run(tag, "docker-pullable://registry.test/app@"+someDigest)
	f.run(tag, moved) // an ID with no repository is a config's digest
	require.Equal(t, []string{tag}, f.recorded())
	require.Equal(t, version, f.awaitRecord(tag).ResourceVersion)

	require.NoError(t, f.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(f.namespace))) // they may be of the same second
	f.run(tag, "registry.test/app@"+moved)
	record := kubetest.Await(t, f, f.record(tag), (*v1alpha1.ClusterImage).Outrun)
	require.Equal(t, moved, record.Status.Running.Digest)
	require.Equal(t, []string{tag}, f.recorded(), "the tag's own export comes first")
	for _, job := range []string{"export", ""} {
		kubetest.EditStatus(t, f, record, func(record *v1alpha1.ClusterImage) { record.Status.Job, record.Status.Running.Tried = job, true })
	}
	f.awaitRecord("registry.test/app@" + moved)
}

func TestOlderPodDoesNotMoveATagBack(t *testing.T) {
	early, late := metav1.NewTime(time.Unix(100, 0)), metav1.NewTime(time.Unix(200, 0))
	record := &v1alpha1.ClusterImage{Status: v1alpha1.ClusterImageStatus{Digest: "old"}}
	noteRunning(record, []use{{running: "new", since: late}, {running: "old", since: early}, {since: late}})
	require.Equal(t, "new", record.Status.Running.Digest)
	record.Status.Digest = "new"
	noteRunning(record, []use{{running: "old", since: early}})
	require.False(t, record.Outrun())
}
