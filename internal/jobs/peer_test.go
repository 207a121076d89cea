package jobs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

func podReading(from *v1alpha1.ImageStore, store *v1alpha1.ImageStore) corev1.PodTemplateSpec {
	peer := &Peer{ImageStore: from, Access: Access{oneNode: from.Spec.Volume != nil}}
	return Installation{}.newJob(store, Access{oneNode: store.Spec.Volume != nil}, Request{From: peer}).Spec.Template
}

func TestJobGetsTheIdentityOfTheStoreThatHasOne(t *testing.T) {
	withKeys := &v1alpha1.ImageStore{Spec: v1alpha1.ImageStoreSpec{
		S3:  &v1alpha1.S3Store{SecretName: "keys"},
		Job: v1alpha1.JobOverrides{Env: []corev1.EnvVar{{Name: "NO_PROXY", Value: "ours"}}},
	}}
	withIdentity := &v1alpha1.ImageStore{Spec: v1alpha1.ImageStoreSpec{
		Azure: &v1alpha1.AzureStore{Identity: "WorkloadIdentity"},
		Job:   v1alpha1.JobOverrides{ServiceAccountName: "azure", Env: []corev1.EnvVar{{Name: "NO_PROXY", Value: "theirs"}, {Name: "HTTPS_PROXY", Value: "proxy"}}},
	}}
	for _, pod := range []corev1.PodTemplateSpec{podReading(withIdentity, withKeys), podReading(withKeys, withIdentity)} {
		assert.Equal(t, "azure", pod.Spec.ServiceAccountName)
		assert.Equal(t, "true", pod.Labels["azure.workload.identity/use"])
	}
	assert.Equal(t, []corev1.EnvVar{{Name: "HTTPS_PROXY", Value: "proxy"}, {Name: "NO_PROXY", Value: "ours"}}, podReading(withIdentity, withKeys).Spec.Containers[0].Env)
}

func TestJobWithTwoClaimsJoinsTheSourcesPods(t *testing.T) {
	source := &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "default"}, Spec: v1alpha1.ImageStoreSpec{Volume: &v1alpha1.VolumeStore{ClaimName: "first"}}}
	replica := &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "copy"}, Spec: v1alpha1.ImageStoreSpec{Volume: &v1alpha1.VolumeStore{ClaimName: "second"}, ReplicaOf: "default"}}
	for _, pod := range []corev1.PodTemplateSpec{podReading(source, replica), podReading(replica, source)} {
		assert.Equal(t, kube.Hash("first"), pod.Labels[labelClaim])
		assert.Len(t, pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution, 1)
		assert.Contains(t, pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "from", MountPath: work.FromDir, ReadOnly: true})
	}
}
