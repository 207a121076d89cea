package main

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/ticket"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/webhook"
)

var oldDigest, newDigest = digest.FromString("old"), digest.FromString("new")

func TestStatusNamesEachGapWithItsCauseAndCure(t *testing.T) {
	in := newInstallation(t)
	in.addRecord("nginx:1", exportedAs(oldDigest))
	in.addRecord("r.test/queued:1", func(*v1alpha1.ClusterImageStatus) {})
	failed := in.addRecord("r.test/private:1", func(status *v1alpha1.ClusterImageStatus) {
		status.Phase = v1alpha1.PhaseFailed
		kube.SetReady(&status.Conditions, 1, metav1.ConditionFalse, "Unauthorized", "No login\n\x1b[2Jworks.", time.Now())
	})
	other, finished := in.Namespace(t, nil), podOf(in.shop, "r.test/finished:1")
	in.Add(t, finished, podOf(other, "nginx:1", "r.test/unselected:1"),
		podOf(in.shop, "nginx:1", "docker.io/library/nginx:1", "nginx@"+oldDigest.String(), "r.test/queued:1", "r.test/private:1", "r.test/new:1", "${IMAGE}"))
	kubetest.EditStatus(t, in, finished, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodSucceeded })

	report := in.report()
	assert.False(t, report.Complete)
	assert.Equal(t, webhook.Tally{Images: 7, BackedUp: 2, Missing: 4, NotSelected: 1}, report.Total)
	assert.ElementsMatch(t, []webhook.NamespaceTally{
		{Namespace: in.shop, Tally: webhook.Tally{Images: 6, BackedUp: 2, Missing: 4}},
		{Namespace: other, Tally: webhook.Tally{Images: 2, BackedUp: 1, NotSelected: 1}},
	}, report.Namespaces)
	assert.Equal(t, map[string]string{
		"${IMAGE}": "InvalidReference", "r.test/new:1": "NotRecorded", "r.test/private:1": "Unauthorized",
		"r.test/queued:1": "Pending", "r.test/unselected:1": "NotSelected",
	}, report.reasons())

	text, err := in.status()
	require.ErrorIs(t, err, errIncomplete)
	for _, want := range []string{
		"backed up: 2 of 7", "No manager is running", "Bring the manager back",
		"Unauthorized: No login  [2Jworks.", "kubectl annotate clusterimage " + failed.Name,
	} {
		assert.Contains(t, text, want)
	}
	kubetest.EditStatus(t, in, in.manager, func(d *appsv1.Deployment) { d.Status.Replicas, d.Status.ReadyReplicas = 1, 1 })
	text, _ = in.status()
	assert.Contains(t, text, "Wait for its export")
	assert.NotContains(t, text, "manager")
	assert.NotContains(t, text, "not ready")

	assert.False(t, in.report("-n", other).Complete)
	assert.True(t, in.report("-n", other, "--selected-only").Complete)
	assert.False(t, in.report("--selected-only").Complete)

	kubetest.Edit(t, in, failed, func(record *v1alpha1.ClusterImage) {
		record.Labels = map[string]string{v1alpha1.LabelFirstSeenIn: in.shop}
	})
	assert.Equal(t, "NamespaceAtLimit", in.report().reasons()["r.test/new:1"])
	kubetest.EditStatus(t, in, in.store, func(store *v1alpha1.ImageStore) {
		meta.SetStatusCondition(&store.Status.Conditions, metav1.Condition{Type: v1alpha1.ConditionJobsHealthy, Status: metav1.ConditionFalse, Reason: "Played"})
	})
	assert.Subset(t, in.report().reasons(), map[string]string{"r.test/queued:1": "JobsUnhealthy", "r.test/private:1": "Unauthorized"})
	kubetest.Edit(t, in, in.store, func(store *v1alpha1.ImageStore) { store.Spec.Suspend = true })
	assert.Equal(t, "StoreSuspended", in.report().reasons()["r.test/queued:1"])
}

func TestStatusWantsTheDigestThatRunsInEveryStoreAsItIsNow(t *testing.T) {
	in, image := newInstallation(t), "r.test/web:1"
	in.addRecord(image, exportedAs(oldDigest))
	in.addReported(image, "r.test/web@"+oldDigest.String())
	assert.True(t, in.report().Complete)

	in.addReported(image, "r.test/web@"+newDigest.String())
	report := in.report()
	require.Equal(t, map[string]string{image: "TagMoved"}, report.reasons())
	assert.Equal(t, newDigest.String(), report.Gaps[0].RunningDigest)
	in.addRecord("r.test/web@"+newDigest.String(), exportedAs(newDigest))
	assert.True(t, in.report().Complete)

	kubetest.EditStatus(t, in, in.store, func(store *v1alpha1.ImageStore) {
		store.Status.Verify.Last = &v1alpha1.VerifyRound{StartedAt: metav1.Now(), Findings: []v1alpha1.Finding{
			{Name: "nightly", Reason: v1alpha1.ReasonSnapshotDamaged, Message: "a layer is missing"}, {Name: "other", Reason: "NotReached", Message: "no time"},
		}}
	})
	assert.Equal(t, []webhook.DamagedSnapshot{{Store: "default", Snapshot: "nightly", Message: "a layer is missing"}}, in.report().DamagedSnapshots)
	in.setStore("first", metav1.ConditionFalse, "The bucket is gone.")
	assert.Equal(t, []webhook.UnreadyStore{{Store: "default", Reason: "Played", Message: "The bucket is gone."}}, in.report().UnreadyStores)
	text, err := in.status()
	require.NoError(t, err, "an outage undoes no export")
	assert.Contains(t, text, "snapshot nightly damaged: a layer is missing")
	assert.Regexp(t, "ImageStore default is not ready.*The bucket is gone.", text)
	in.setStore("second", metav1.ConditionFalse, "The bucket is gone.")
	assert.Contains(t, in.report().Gaps[0].Cause, "The bucket is gone.")
	in.setStore("second", metav1.ConditionTrue, "It works.")
	report = in.report()
	assert.Equal(t, map[string]string{image: "StoreReplaced"}, report.reasons())
	assert.Empty(t, report.Exported)

	in.setStore("first", metav1.ConditionTrue, "It works.")
	in.Add(t, &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "offsite"}, Spec: v1alpha1.ImagePolicySpec{Store: "offsite"}})
	assert.Equal(t, map[string]string{image: "StoreNotFound"}, in.report().reasons())
}

func TestStatusShowsLastCopiesRescuesAndBypasses(t *testing.T) {
	in := newInstallation(t)
	in.addRecord("r.test/web:stable", exportedAs(oldDigest))
	in.addRecord("r.test/web:2", exportedAs(newDigest))
	in.addRecord("r.test/web:1", func(status *v1alpha1.ClusterImageStatus) {
		exportedAs(oldDigest)(status)
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: v1alpha1.ConditionLastCopy, Status: metav1.ConditionTrue, Reason: "NotFound", Message: "Gone."})
	})
	signed := ticket.Key("key").Sign(ticket.Ticket{Repository: "r.test/web", Digest: oldDigest, Expires: time.Now()})
	copied := imageref.Ref{Host: rescueAddress, Path: signed, Tag: "1", Digest: oldDigest}.String()
	for range 2 {
		pod := podOf(in.shop, copied)
		pod.Labels, pod.Annotations = map[string]string{"pod-template-hash": "5d8f"}, map[string]string{v1alpha1.AnnotationOriginal + "a": "r.test/web:1"}
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-5d8f", UID: "1", Controller: new(true)}}
		in.Add(t, pod)
	}
	in.addForTest(&admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: kube.Name, Annotations: map[string]string{
		"imagevault.dev/bypasses": `{"a":{"reason":"hotfix","expires":"2999-01-01T00:00:00Z"},"b":{"reason":"forgotten","expires":"2020-01-01T00:00:00Z"}}`,
	}}})

	report := in.report()
	assert.True(t, report.Complete, "a rescued reference means its original")
	assert.Equal(t, []webhook.LastCopy{{Image: "r.test/web:1", Store: "default", Reason: "NotFound", Message: "Gone."}}, report.LastCopies)
	text, err := in.status()
	require.NoError(t, err)
	for _, line := range []string{
		`r.test/web:1 +default +NotFound`, in.shop + ` +Deployment/web +2 +r.test/web:1`,
		`a +2999-01-01T00:00:00Z +hotfix`, `b +2020-01-01T00:00:00Z \(overdue\) +forgotten`, `Exported: 2 images, 2.0 KiB before .*`,
	} {
		assert.Regexp(t, "(?m)^"+line+"$", text)
	}
	assert.NotContains(t, text, "REPOSITORY")
	text, err = in.status("-o", "wide")
	require.NoError(t, err)
	assert.Regexp(t, `(?m)^r.test/web +default +2 +2.0 KiB$`, text)
}

func TestStatusReadsPastTheFirstPage(t *testing.T) {
	in := newInstallation(t)
	const pods = 501
	var creations errgroup.Group
	creations.SetLimit(16)
	for i := range pods {
		creations.Go(func() error { return in.Create(t.Context(), podOf(in.shop, fmt.Sprint("r.test/web:", i))) })
	}
	require.NoError(t, creations.Wait())
	assert.Equal(t, webhook.Tally{Images: pods, Missing: pods}, in.report().Total)
}

func TestStatusCountsTheBytesThatTheStoreHas(t *testing.T) {
	in, origin := newInstallation(t), lab.StartRegistry(t)
	isolate(t)
	base, web, worker := lab.RandomImage(t, "linux/amd64"), origin.Host+"/web", origin.Host+"/worker"
	extra, err := lab.RandomImage(t, "linux/amd64").Layers()
	require.NoError(t, err)
	derived, err := mutate.AppendLayers(base, extra[0])
	require.NoError(t, err)
	lab.Push(t, web+":1", base)
	lab.Push(t, web+":2", derived)
	lab.Push(t, web+":latest", derived)
	lab.Push(t, worker+":1", base)
	images := []string{web + ":1", web + ":2", web + ":latest", worker + ":1"}
	_, _, err = execute(t, "", append([]string{"export"}, images...)...)
	require.NoError(t, err)

	var onDisk, baseLayers int64
	require.NoError(t, filepath.Walk(defaultStore+"/docker/registry/v2/blobs", func(_ string, file fs.FileInfo, err error) error {
		if err == nil && !file.IsDir() {
			onDisk += file.Size()
		}
		return err
	}))
	manifest, err := base.Manifest()
	require.NoError(t, err)
	for _, layer := range manifest.Layers {
		baseLayers += layer.Size
	}
	usage := in.report("--store", defaultStore).Store
	require.Len(t, usage.Repositories, 2)
	assert.Equal(t, onDisk, usage.Total.Stored)
	assert.Equal(t, 3, usage.Total.Images)
	assert.Equal(t, baseLayers, usage.Repositories[0].Saved)
	assert.Zero(t, usage.Repositories[1].Saved)
	assert.Equal(t, baseLayers+usage.Repositories[1].Stored, usage.Total.Saved)

	text, err := in.status("--store", defaultStore)
	require.NoError(t, err)
	assert.Regexp(t, "total +3 +"+formatSize(onDisk), text)

	minio := lab.StartMinIO(t)
	t.Setenv("AWS_ACCESS_KEY_ID", lab.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", lab.SecretKey)
	bucket := []string{"--store", "s3://" + minio.NewBucket(t) + "/prod", "--s3-endpoint", minio.Endpoint}
	_, _, err = execute(t, "", slices.Concat([]string{"export"}, bucket, images)...)
	require.NoError(t, err)
	assert.Equal(t, usage, in.report(bucket...).Store)

	t.Setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
	text, err = in.status(bucket...)
	require.ErrorContains(t, err, "AWS_SECRET_ACCESS_KEY")
	assert.Contains(t, text, "backed up: 0 of 0", "the cluster's part is still reported")
}

func TestStatusTakesAKubeconfigWithOIDC(t *testing.T) {
	in := newInstallation(t)
	config, err := clientcmd.LoadFromFile(in.kubeconfig)
	require.NoError(t, err)
	// The token has not expired, so no issuer is asked. The API server goes by the client's certificate.
	token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp":32503680000}`)) + ".e30"
	config.AuthInfos["admin"].AuthProvider = &clientcmdapi.AuthProviderConfig{
		Name: "oidc", Config: map[string]string{"idp-issuer-url": in.Config.Host, "client-id": "test", "id-token": token},
	}
	require.NoError(t, clientcmd.WriteToFile(*config, in.kubeconfig))
	assert.True(t, in.report().Complete)
}

func TestStatusThatCannotTellSaysWhy(t *testing.T) {
	in := newInstallation(t)
	for want, args := range map[string][]string{
		`invalid output "yaml"`: {"-o", "yaml"},
		`no namespace "shpo"`:   {"-n", "shpo"},
		"is forbidden":          {"--as", "stranger"},
		"need --store":          {"--s3-region", "eu-west-1"},
		"nowhere":               {"--store", filepath.Join(t.TempDir(), "nowhere")},
	} {
		_, err := in.status(args...)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, 1, exitStatus(err))
	}
	contexts, _, err := execute(t, "", "__complete", "status", "--kubeconfig", in.kubeconfig, "--context", "")
	require.NoError(t, err)
	assert.Equal(t, "production\n:4\n", contexts)
}

func TestStatusWantsADigestOfAnotherRepositoryUntilAJobHasLookedAtIt(t *testing.T) {
	in, image := newInstallation(t), "r.test/prod:1"
	tag, reported := in.addRecord(image, exportedAs(newDigest)), "r.test/dev@"+oldDigest.String()
	in.addReported(image, reported)
	assert.Equal(t, map[string]string{image: "TagMoved"}, in.report().reasons(), "the manager has not seen the pod")

	for _, verdict := range []v1alpha1.DigestVerdict{"", v1alpha1.DigestCovered, v1alpha1.DigestDistinct} {
		kubetest.EditStatus(t, in, tag, func(tag *v1alpha1.ClusterImage) {
			tag.Status.Running = &v1alpha1.Running{Digest: oldDigest.String(), Since: metav1.Now(), Tried: true}
			tag.Status.ForeignDigests = []v1alpha1.ForeignDigest{{Digest: oldDigest.String(), ReportedAs: reported, Verdict: verdict}}
		})
		assert.Equal(t, verdict == v1alpha1.DigestCovered, in.report().Complete, "with verdict %q", verdict)
	}

	kubetest.EditStatus(t, in, tag, func(tag *v1alpha1.ClusterImage) {
		tag.Status.ForeignDigests[0].Verdict = v1alpha1.DigestCovered
		tag.Status.ForeignDigests[0].CoveredBy = digest.FromString("former").String()
	})
	assert.False(t, in.report().Complete, "what covered it is not stored any more")

	in.addRecord("r.test/dev:1", exportedAs(oldDigest))
	assert.True(t, in.report().Complete, "it is stored under the name that the node gives it")
}
