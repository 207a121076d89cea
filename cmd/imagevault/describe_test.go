package main

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
)

func (in *installation) describe(args ...string) (string, error) {
	stdout, _, err := execute(in.t, "", append([]string{"describe", "--kubeconfig", in.kubeconfig, "--context", "production"}, args...)...)
	return stdout, err
}

// described also checks that the exit status agrees with the answer.
func (in *installation) described(ref string) (found description) {
	in.t.Helper()
	stdout, err := in.describe(ref, "-o", "json")
	require.NoError(in.t, json.Unmarshal([]byte(stdout), &found), "%s: %v", ref, err)
	assert.NotContains(in.t, stdout, "null")
	if found.State == coverage.BackedUp {
		require.NoError(in.t, err)
	} else {
		require.Equal(in.t, 2, exitStatus(err), "%v", err)
	}
	return found
}

// addDeploymentWithPods plays the controllers too.
func (in *installation) addDeploymentWithPods(namespace, name string, pods int, images ...string) {
	labels := map[string]string{"app": name}
	in.addForTest(&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podOf(namespace, images...).Spec},
	}})
	for range pods {
		pod := podOf(namespace, images...)
		pod.Labels = map[string]string{"pod-template-hash": "5d8f"}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name + "-5d8f", UID: "1", Controller: new(true)}}
		in.addForTest(pod)
	}
}

func (in *installation) addReplica(syncedAt time.Time) *v1alpha1.ImageStore {
	replica := &v1alpha1.ImageStore{
		ObjectMeta: metav1.ObjectMeta{Name: "offsite"},
		Spec:       v1alpha1.ImageStoreSpec{ReplicaOf: "default", S3: &v1alpha1.S3Store{Bucket: "acme-offsite", Prefix: "prod", SecretName: "keys"}},
	}
	in.Add(in.t, replica)
	kubetest.EditStatus(in.t, in, replica, func(replica *v1alpha1.ImageStore) {
		replica.Status.Replication = v1alpha1.ReplicationStatus{SourceID: "first", LastSyncTime: &metav1.Time{Time: syncedAt}}
		kube.SetReady(&replica.Status.Conditions, 1, metav1.ConditionTrue, "Played", "It works.", time.Now())
		meta.SetStatusCondition(&replica.Status.Conditions, metav1.Condition{Type: v1alpha1.ConditionCaughtUp, Status: metav1.ConditionTrue, Reason: "Played"})
	})
	return replica
}

func TestDescribeShowsOneImage(t *testing.T) {
	in, exported := newInstallation(t), time.Now().Add(time.Hour).UTC().Truncate(time.Second)
	record := in.addRecord("nginx:1.27", func(status *v1alpha1.ClusterImageStatus) {
		exportedAs(oldDigest)(status)
		status.ExportedAt = &metav1.Time{Time: exported}
		status.VerifiedAt = &metav1.Time{Time: exported.Add(time.Hour)}
		status.Platforms = []string{"linux/amd64"}
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: v1alpha1.ConditionLastCopy, Status: metav1.ConditionTrue, Reason: "NotFound", Message: "Gone\x1b[2J."})
	})
	replica := in.addReplica(exported.Add(time.Minute))
	in.addDeploymentWithPods(in.shop, "web", 2, "nginx:1.27", "nginx:1.27")
	in.addDeploymentWithPods(in.shop, "idle", 0, "docker.io/nginx:1.27")
	in.addDeploymentWithPods(in.shop, "pinned", 1, "nginx:1.27@"+oldDigest.String())

	text, err := in.describe("nginx:1.27")
	require.NoError(t, err)
	for _, line := range []string{
		`Image: +docker.io/library/nginx:1.27`, `State: +backed up`, `Store default, at PersistentVolumeClaim disk`, `  digest: +` + oldDigest.String(),
		`  size: +1.0 KiB`, `  verified: +` + exported.Add(time.Hour).Format(time.RFC3339) + ` .*`, `  replicas: +offsite`, `  source: +docker.io`,
		`  last copy: +Gone \[2J.`, in.shop + ` +Deployment/web +2 +- +yes`, in.shop + ` +Deployment/idle +0 +- +yes`,
		in.shop + ` +Deployment/pinned +1 +` + oldDigest.String()[:19] + ` +yes`, `No manager is running.*`,
	} {
		assert.Regexp(t, "(?m)^"+line+"$", text)
	}

	for _, written := range []string{
		"nginx", " index.docker.io/library/nginx:1.27", "docker://nginx:1.27", "nginx@" + oldDigest.String(), "nginx:other@" + oldDigest.String(),
		"nginx@" + oldDigest.String()[:19], oldDigest.String(), oldDigest.Encoded()[:12], record.Name,
	} {
		found := in.described(written)
		assert.Len(t, found.Uses, 3, written)
		require.Len(t, found.Copies, 1, written)
		assert.Equal(t, record.Name, found.Copies[0].ClusterImage, written)
	}

	kubetest.EditStatus(t, in, replica, func(replica *v1alpha1.ImageStore) {
		replica.Status.Replication.LastSyncTime.Time = exported.Add(-time.Minute)
	})
	assert.Empty(t, in.described("nginx").Copies[0].Replicas, "the replica's last pass began before the export")

	in.setStore("second", metav1.ConditionTrue, "It works.")
	found := in.described("nginx")
	assert.Equal(t, coverage.Missing, found.State)
	assert.Equal(t, "StoreReplaced", found.Copies[0].Reason)
	assert.Zero(t, found.Copies[0].VerifiedAt, "that was of the earlier store")
}

func TestDescribeTellsTheDigestsUnderATagApart(t *testing.T) {
	in, image := newInstallation(t), "r.test/web:1"
	in.addRecord(image, exportedAs(oldDigest))
	in.addRecord("r.test/web:2", exportedAs(digest.FromString("unused")))
	in.addReported(image, "r.test/web@"+oldDigest.String())
	in.addReported(image, "r.test/web@"+newDigest.String())

	tag := in.described(image)
	assert.Equal(t, coverage.Missing, tag.State)
	assert.Len(t, tag.Uses, 2)
	assert.Equal(t, "TagMoved", tag.Gaps[0].Reason)
	assert.Equal(t, coverage.BackedUp, in.described(oldDigest.String()).State)
	moved := in.described(newDigest.String())
	assert.Equal(t, coverage.Missing, moved.State)
	assert.Empty(t, moved.Copies)

	in.addRecord("r.test/web@"+newDigest.String(), exportedAs(newDigest))
	tag = in.described(image)
	assert.Equal(t, coverage.BackedUp, tag.State)
	assert.Len(t, tag.Copies, 2)

	text, err := in.describe("r.test/web:2")
	require.NoError(t, err)
	assert.Contains(t, text, "No workload uses it now.")
	assert.Contains(t, text, "never read back")

	in.Add(t, podOf(in.shop, "${IMAGE}"))
	assert.Equal(t, "InvalidReference", in.described("${IMAGE}").Gaps[0].Reason)
	for want, args := range map[string][]string{
		"fits 2 images, so name one: r.test/web:1, r.test/web:2": {"r.test/web"},
		"the nearest are r.test/web:1, r.test/web:2":             {"wbe:1"},
		`no workload uses "sha256:0000"`:                         {"sha256:0000"},
		"lowercase":                                              {"r.test/Web"},
		"takes one image, but got 0":                             {},
		`invalid output "html"`:                                  {image, "-o", "html"},
		"is forbidden":                                           {image, "--as", "stranger"},
	} {
		_, err := in.describe(args...)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, 1, exitStatus(err))
	}
}
