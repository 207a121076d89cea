package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/webhook"
)

const pendingLimit = 5

var storedDigest = "sha256:" + strings.Repeat("a", 64)

// pipeline is a user with the chart's role in the namespace shop, which is under Enforce. The pod side of the manager
// runs, and the test plays the exporter.
type pipeline struct {
	*installation
	asUser client.Client
	// stop stops the manager.
	stop func()
}

func newPipeline(t *testing.T) *pipeline {
	p := &pipeline{installation: newInstallation(t)}
	policy := &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	kubetest.Edit(t, p, policy, func(policy *v1alpha1.ImagePolicy) {
		policy.Spec.Mode = v1alpha1.ModeEnforce
		policy.Spec.Excludes = []v1alpha1.Glob{"excluded.test/*"}
	})
	chart, own := mustRender(t, "store: {volume: {claimName: disk}}"), p.manager.Namespace
	for _, role := range []string{"imagevault-ensure", "imagevault-view"} {
		p.addForTest(new(objectIn[rbacv1.ClusterRole](t, chart, "ClusterRole/"+role)))
	}
	kubetest.EditStatus(t, p, p.manager, func(manager *appsv1.Deployment) { manager.Status.ObservedGeneration = manager.Generation })
	endpoint := p.NewWebhook(t, own)
	p.stop = p.Run(t, own, endpoint.NewServer(), func(ctx context.Context, mgr ctrl.Manager) error {
		return webhook.Setup(ctx, mgr, webhook.Options{Namespace: own, Port: endpoint.Port, CABundle: endpoint.CABundle, MaxPendingImages: pendingLimit})
	})
	kubetest.Eventually(t, "the policy denies", func() bool {
		return apierrors.IsForbidden(p.Create(t.Context(), podOf(p.shop, "r.test/unexported:1"), client.DryRunAll))
	})
	config := rest.CopyConfig(p.Config)
	config.Impersonate.UserName = "ci"
	var err error
	p.asUser, err = client.New(config, client.Options{Scheme: kube.NewScheme()})
	require.NoError(t, err)
	p.kubeconfig = p.KubeconfigAs(t, "ci", "ci")
	p.grant(p.shop, "imagevault-ensure", "create", "imagerequests")
	return p
}

// grant binds a ClusterRole, and waits until it allows something.
func (p *pipeline) grant(namespace, role, verb, resource string) {
	p.Add(p.t, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: role},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "ci"}},
	})
	kubetest.Eventually(p.t, "the binding counts", func() bool {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: verb, Group: "imagevault.dev", Resource: resource},
		}}
		return p.asUser.Create(p.t.Context(), review) == nil && review.Status.Allowed
	})
}

// start runs ensure in the background. The function returns all that it has printed, its error included.
func (p *pipeline) start(stdin string, args ...string) (wait func() (output string, status int)) {
	var output string
	var status int
	done := make(chan struct{})
	go func() {
		defer close(done)
		stdout, stderr, err := execute(p.t, stdin, append([]string{"ensure", "--kubeconfig", p.kubeconfig, "-n", p.shop, "--timeout", "1m"}, args...)...)
		if output = stdout + stderr; err != nil {
			output += err.Error()
			status = exitStatus(err)
		}
	}()
	return func() (string, int) { <-done; return output, status }
}

func (p *pipeline) expect(wait func() (string, int), status int, words ...string) (output string) {
	p.t.Helper()
	output, got := wait()
	require.Equal(p.t, status, got, output)
	for _, each := range words {
		assert.Contains(p.t, output, each)
	}
	return output
}

func (p *pipeline) awaitRecorded(store, image string) *v1alpha1.ClusterImage {
	p.t.Helper()
	ref, err := imageref.Parse(image)
	require.NoError(p.t, err)
	like := &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: kube.ImageName(store, ref)}}
	return kubetest.Await(p.t, p, like, func(image *v1alpha1.ClusterImage) bool { return image.Status.LastUsedAt != nil })
}

// answer plays a Job, which fails for a reason or else succeeds.
func (p *pipeline) answer(image *v1alpha1.ClusterImage, failure string) {
	answer := work.Answer{Digest: storedDigest}
	if failure != "" {
		answer = work.Answer{Fault: &work.Fault{Reason: failure, Message: "the registry says " + failure}}
	}
	kubetest.EditStatus(p.t, p, image, func(image *v1alpha1.ClusterImage) { imagestate.Answered(image, answer, "first", time.Now()) })
}

func (p *pipeline) recorded() (images []string) {
	var all v1alpha1.ClusterImageList
	require.NoError(p.t, p.List(p.t.Context(), &all))
	for _, image := range all.Items {
		images = append(images, image.Spec.Store+" "+image.Spec.Image)
	}
	return images
}

const shopManifests = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
imagePullSecrets: [{name: of-new-account}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {tier: db}}
spec:
  template:
    metadata: {labels: {tier: web}}
    spec:
      serviceAccountName: web
      containers: [{image: r.test/web:1}, {image: excluded.test/proxy:1}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: dump}
spec:
  jobTemplate:
    spec:
      template:
        metadata: {labels: {tier: db}}
        spec:
          serviceAccountName: existing
          imagePullSecrets: [{name: own}]
          containers: [{image: r.test/dump:1}]
`

func TestEnsureFollowsThePoliciesAndPullSecretsOfEachPod(t *testing.T) {
	p := newPipeline(t)
	second := &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "second"}, Spec: p.store.Spec}
	databases := &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "databases"}, Spec: v1alpha1.ImagePolicySpec{
		Store: "second", Mode: v1alpha1.ModeEnforce, Includes: []v1alpha1.Glob{"r.test/*"},
		NamespaceSelector: metav1.LabelSelector{MatchLabels: map[string]string{"backup": "yes"}}, PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"tier": "db"}},
	}}
	p.Add(t, second, databases, &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.shop, Name: "existing"}, ImagePullSecrets: []corev1.LocalObjectReference{{Name: "of-account"}},
	})
	kubetest.EditStatus(t, p, second, func(store *v1alpha1.ImageStore) { store.Status.ID = "first" })
	kubetest.Await(t, p, databases, func(policy *v1alpha1.ImagePolicy) bool {
		return kube.Ready(policy.Status.Conditions).Reason == "InForce"
	})

	wait := p.start(shopManifests, "-f", "-")
	web, dump := p.awaitRecorded("default", "r.test/web:1"), p.awaitRecorded("default", "r.test/dump:1")
	assert.Equal(t, []v1alpha1.SecretReference{{Namespace: p.shop, Name: "of-new-account"}}, web.Status.ImagePullSecrets)
	assert.Equal(t, []v1alpha1.SecretReference{{Namespace: p.shop, Name: "of-account"}, {Namespace: p.shop, Name: "own"}}, dump.Status.ImagePullSecrets)
	p.answer(web, "")
	p.answer(dump, "")
	p.expect(p.start(shopManifests, "-f", "-", "--timeout", "2s"), 1, "timed out after 2s", "r.test/dump:1 is Pending: ImageStore second is not ready")
	p.answer(p.awaitRecorded("second", "r.test/dump:1"), "")
	output := p.expect(wait, 0, "r.test/dump:1 is Pending", "r.test/web:1 is Exported: Stored as "+storedDigest, "excluded.test/proxy:1 is NotCovered")
	assert.NotContains(t, output, "kubectl")
	assert.ElementsMatch(t, []string{"default r.test/web:1", "default r.test/dump:1", "second r.test/dump:1"}, p.recorded())
	pod := podOf(p.shop, "r.test/dump:1")
	pod.Labels = map[string]string{"tier": "db"}
	require.NoError(t, p.Create(t.Context(), pod, client.DryRunAll))

	p.expect(p.start("", "r.test/dump:1"), 0, "The tag was stored earlier as "+storedDigest)
	wait = p.start("", "r.test/web:1") // its pod might have any labels
	p.answer(p.awaitRecorded("second", "r.test/web:1"), "")
	p.expect(wait, 0)

	uncovered := p.Namespace(t, nil)
	p.grant(uncovered, "imagevault-ensure", "create", "imagerequests")
	p.expect(p.start("{apiVersion: v1, kind: Pod, metadata: {namespace: "+uncovered+"}, spec: {containers: [{image: r.test/web:1}]}}", "-f", "-"),
		2, "No ImagePolicy selects namespace "+uncovered)
	var left v1alpha1.ImageRequestList
	require.NoError(t, p.List(t.Context(), &left))
	assert.Empty(t, left.Items)

	p.stop()
	p.expect(p.start("", "r.test/web:1", "--timeout", "1s"), 1, "Waiting for the imagevault manager")
}

func TestEnsureFailsOnlyOnALastingFailureOfItsOwnAttempt(t *testing.T) {
	p := newPipeline(t)
	wait := p.start("", "r.test/late:1", "r.test/slow:1")
	late := p.awaitRecorded("default", "r.test/late:1")
	p.answer(late, work.NotFound)
	p.expect(wait, 1, "1 image cannot be exported", "r.test/late:1 is Failed: the registry says NotFound.")

	wait = p.start("", "r.test/private:1", "--pull-secret", "absent")
	private := p.awaitRecorded("default", "r.test/private:1")
	p.answer(private, "Unauthorized")
	p.expect(wait, 1, `has no pull secret "absent" yet`)

	// The one has been pushed since, the other is still refused, and a registry that is down may come back.
	kubetest.EditStatus(t, p, late, func(image *v1alpha1.ClusterImage) {
		image.Status.NextAttemptAt = new(metav1.NewTime(time.Now().Add(time.Hour)))
	})
	slow := p.awaitRecorded("default", "r.test/slow:1")
	p.answer(slow, "Unreachable")
	pushed, refused := p.start("", "r.test/late:1", "r.test/slow:1"), p.start("", "r.test/private:1")
	kubetest.EditStatus(t, p, private, func(image *v1alpha1.ClusterImage) { image.Status.NextAttemptAt = nil })
	isDue := func(image *v1alpha1.ClusterImage) bool {
		return image.Status.NextAttemptAt != nil && image.Status.NextAttemptAt.Time.Before(time.Now())
	}
	p.answer(kubetest.Await(t, p, private, isDue), "Unauthorized")
	p.expect(refused, 1, "It will be tried again", "r.test/private:1 is Failed")
	p.answer(kubetest.Await(t, p, late, isDue), "")
	p.answer(slow, "")
	p.expect(pushed, 0)
}

func TestTheRoleOfEnsureAllowsNothingElse(t *testing.T) {
	p := newPipeline(t)
	ctx, other := t.Context(), p.Namespace(t, map[string]string{"backup": "yes"})
	request := &v1alpha1.ImageRequest{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.shop, Name: "forged", Labels: map[string]string{v1alpha1.LabelFirstSeenIn: other}},
		Spec:       v1alpha1.ImageRequestSpec{Images: []v1alpha1.RequestedImage{{Image: "r.test/app:0", ImagePullSecrets: []string{other + "/pull", "pull"}}}},
	}
	kube.SetReady(&request.Status.Conditions, 1, metav1.ConditionTrue, v1alpha1.ReasonAdmitted, "Forged.", time.Now())
	require.NoError(t, p.asUser.Create(ctx, request))
	assert.False(t, request.Answered())
	image := p.awaitRecorded("default", "r.test/app:0")
	assert.Equal(t, p.shop, image.Labels[v1alpha1.LabelFirstSeenIn])
	assert.Equal(t, []v1alpha1.SecretReference{{Namespace: p.shop, Name: "pull"}, {Namespace: p.shop, Name: other + "/pull"}}, image.Status.ImagePullSecrets)

	for what, err := range map[string]error{
		"write a status":       p.asUser.Status().Update(ctx, request),
		"read a Secret":        p.asUser.Get(ctx, client.ObjectKey{Namespace: p.shop, Name: "pull"}, &corev1.Secret{}),
		"run a pod":            p.asUser.Create(ctx, podOf(p.shop, "excluded.test/app:1")),
		"change a store":       p.asUser.Update(ctx, p.store),
		"delete a policy":      p.asUser.Delete(ctx, &v1alpha1.ImagePolicy{ObjectMeta: metav1.ObjectMeta{Name: "default"}}),
		"list ClusterImages":   p.asUser.List(ctx, &v1alpha1.ClusterImageList{}),
		"make a ClusterImage":  p.asUser.Create(ctx, &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: "own"}}),
		"free its limit":       p.asUser.Delete(ctx, image),
		"read others' request": p.asUser.Get(ctx, client.ObjectKey{Namespace: other, Name: "any"}, &v1alpha1.ImageRequest{}),
	} {
		assert.ErrorContains(t, err, `User "ci" cannot`, what)
	}
	p.expect(p.start("", "r.test/app:1", "-n", other), 1, "RoleBinding to the ClusterRole imagevault-ensure in namespace "+other)

	var waits []func() (string, int)
	for run := range 3 {
		list := ""
		for i := range 20 {
			list += fmt.Sprintf("r.test/many:%d-%d\n", run, i)
		}
		waits = append(waits, p.start(list, "-f", "-", "--timeout", "3s"))
	}
	for _, wait := range waits {
		p.expect(wait, 1, "is at its limit of 5 images")
	}
	assert.Len(t, p.recorded(), pendingLimit)
}

func TestEnsureRefusesInputThatItReadsOnlyInPart(t *testing.T) {
	kubeconfig := kubetest.Start(t).KubeconfigAs(t, "ci", "nobody")
	isolate(t)
	require.NoError(t, os.Mkdir("overlay", 0o700))
	require.NoError(t, os.WriteFile("overlay/kustomization.yaml", []byte("resources: [shop.yaml]\nnamespace: shop"), 0o600))
	require.NoError(t, os.WriteFile("overlay/shop.yaml", []byte(shopManifests), 0o600))
	for want, input := range map[string][]string{
		"names no image":           {"", "-f", "-"},
		"name an image":            {""},
		"not valid YAML":           {shopManifests + "---\nkind: Pod\nspec: [", "-f", "-"},
		"render it first":          {strings.Replace(shopManifests, "r.test/web:1", "{{ .Values.image }}", 1), "-f", "-"},
		"Not/An:image:":            {"", "Not/An:image:"},
		`invalid namespace "../a"`: {"", "nginx", "-n", "../a"},
		"pipe kustomize build":     {"", "-f", "overlay"},
		"must be more than 0":      {"", "nginx", "--timeout", "0"},
	} {
		_, _, err := execute(t, input[0], append([]string{"ensure", "--kubeconfig", kubeconfig}, input[1:]...)...)
		assert.ErrorContains(t, err, want)
	}
}

func TestStatusShowsATenantItsOwnNamespaceOnly(t *testing.T) {
	p := newPipeline(t)
	other := p.Namespace(t, map[string]string{"backup": "yes"})
	p.addForTest(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "workload-reader"}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"", "apps", "batch"}, Resources: []string{"pods", "deployments", "statefulsets", "daemonsets", "jobs", "cronjobs", "replicasets"}, Verbs: []string{"list"}},
	}})
	p.Add(t, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: p.shop, Name: "reader"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "workload-reader"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "ci"}},
	})
	p.grant(p.shop, "imagevault-view", "get", "imagereports")
	status := func(args ...string) (string, error) {
		stdout, _, err := execute(t, "", append([]string{"status", "--kubeconfig", p.kubeconfig}, args...)...)
		return stdout, err
	}
	await := func(want error, pattern string, args ...string) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			output, err := status(append(args, "-n", p.shop)...)
			assert.Equal(c, want, err)
			assert.Regexp(c, pattern, output)
			assert.NotContains(t, output, "secret-project")
		}, kubetest.Patience, 100*time.Millisecond)
	}
	await(nil, "0 of 0 images")

	require.Error(t, p.Create(t.Context(), podOf(other, "r.test/secret-project:1")))
	require.ErrorContains(t, p.Create(t.Context(), podOf(p.shop, "r.test/web:1", "r.test/typo:1")), "(see: imagevault status -n "+p.shop+")")
	p.answer(p.awaitRecorded("default", "r.test/web:1"), "")
	p.answer(p.awaitRecorded("default", "r.test/typo:1"), work.NotFound)
	p.expect(p.start("", "r.test/web:1"), 0)
	running := podOf(p.shop, "r.test/web:1", "excluded.test/proxy:1")
	p.Add(t, running)
	await(errIncomplete, `(?s)1 of 2 images.*typo:1 +Failed, unused +the registry says NotFound.*proxy:1 +NotCovered.*web:1 +Exported`)
	await(nil, `"complete": true`, "--selected-only", "-o", "json")

	labels := map[string]string{"app": "web"}
	set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: p.shop, Name: "web"}, Spec: appsv1.ReplicaSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podOf("", "r.test/web:1").Spec},
	}}
	p.Add(t, set)
	failCallTo := func(webhook string) {
		kubetest.EditStatus(t, p, set, func(set *appsv1.ReplicaSet) {
			set.Status.Conditions = []appsv1.ReplicaSetCondition{{
				Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate",
				Message: `Internal error occurred: failed calling webhook "` + webhook + `": connection refused`,
			}}
		})
	}
	failCallTo("default.validate.imagevault.dev")
	await(errIncomplete, `ReplicaSet/web is held back`, "--selected-only")
	failCallTo("policy.example.com")
	await(nil, `1 of 2 images`, "--selected-only")

	kubetest.EditStatus(t, p, running, func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
			Name: "a", ContainerID: "containerd://1", Image: "r.test/web:1", ImageID: "r.test/web@sha256:" + strings.Repeat("b", 64),
		}}
	})
	await(errIncomplete, `web:1 +Pending +The tag is stored, but pods run sha256:b`, "--selected-only")

	_, err := status("-n", other)
	assert.True(t, apierrors.IsForbidden(err), err)
	_, err = status()
	assert.ErrorContains(t, err, "add -n NAMESPACE")
	report := &v1alpha1.ImageReport{ObjectMeta: metav1.ObjectMeta{Namespace: p.shop, Name: v1alpha1.ImageReportName}}
	assert.ErrorContains(t, p.asUser.Delete(t.Context(), report), `User "ci" cannot`)

	p.stop()
	p.Add(t, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: p.shop, Name: "new"}, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{
		Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: podOf("", "r.test/new:1").Spec.Containers},
	}}})
	await(errIncomplete, `new:1 +Pending +The manager has not reported on it yet`)
	kubetest.Edit(t, p, report, func(report *v1alpha1.ImageReport) { report.UpdatedAt.Time = time.Now().Add(-2 * time.Hour) })
	_, err = status("-n", p.shop)
	assert.ErrorContains(t, err, "manager seems to be down")
}
