package webhook

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/webhookconfig"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/webhook/internal/admission"
	"github.com/imagevault/imagevault/webhook/internal/capture"
	"github.com/imagevault/imagevault/webhook/internal/request"
)

// addRequest asks for the image registry.test/NAME:1.
func (f *fixture) addRequest(namespace, name string) *v1alpha1.ImageRequest {
	request := &v1alpha1.ImageRequest{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       v1alpha1.ImageRequestSpec{Images: []v1alpha1.RequestedImage{{Image: "registry.test/" + name + ":1"}}},
	}
	f.Add(f.t, request)
	return request
}

// laggingWatch delivers no news of ClusterImages while its mutex is locked.
type laggingWatch struct {
	next  http.RoundTripper
	mutex *sync.RWMutex
}

func (w laggingWatch) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.next.RoundTrip(request)
	if err == nil && strings.HasSuffix(request.URL.Path, "/clusterimages") {
		response.Body = laggingBody{response.Body, w.mutex}
	}
	return response, err
}

type laggingBody struct {
	io.ReadCloser
	mutex *sync.RWMutex
}

func (b laggingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.mutex.RLock()
	defer b.mutex.RUnlock()
	return n, err
}

func TestARequestIsReadyOnlyOnceTheAnsweringReplicaAdmits(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("strict", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeEnforce})
	f.stop()
	var lag sync.RWMutex
	follower := &kubetest.Server{Client: f.Client, Config: rest.CopyConfig(f.Config)}
	follower.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return laggingWatch{next, &lag} })
	follower.Run(t, f.own, f.endpoint.NewServer(), func(ctx context.Context, mgr ctrl.Manager) error {
		watch, err := inventory.NewWatch(ctx, mgr, inventory.Installation{OwnNamespace: f.own}, clock.RealClock{})
		require.NoError(t, err)
		admission.New(admission.Config{Inventory: watch.Inventory, Ready: watch.Ready}).Register(mgr.GetWebhookServer().Register)
		return nil
	})
	pod := f.pod("registry.test/app:1")
	f.awaitDenied(pod, "ImagePolicy strict")
	lag.Lock()
	catchUp := sync.OnceFunc(lag.Unlock)
	defer catchUp()
	f.endpoint = f.endpoint.AtAnotherPort(t) // no call reaches the leader
	f.start()

	request := f.addRequest(f.namespace, "app")
	f.export("registry.test/app:1")
	waiting := kubetest.Await(t, f, request, func(request *v1alpha1.ImageRequest) bool {
		return request.Answered() || strings.Contains(kube.Ready(request.Status.Conditions).Message, webhookconfig.ProbeBehind)
	})
	assert.False(t, waiting.Answered())
	assert.Error(t, f.Create(t.Context(), pod.DeepCopy(), client.DryRunAll))

	catchUp()
	answered := kubetest.Await(t, f, request, (*v1alpha1.ImageRequest).Answered)
	assert.Equal(t, v1alpha1.ReasonAdmitted, kube.Ready(answered.Status.Conditions).Reason)
	assert.NoError(t, f.Create(t.Context(), pod, client.DryRunAll))

	answered.Spec.Images[0].Image = "registry.test/other:1"
	assert.ErrorContains(t, f.Update(t.Context(), answered), "the spec cannot be changed")
}

func TestANamespaceHasTwentyRequestsWorkedOnAtATime(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("all", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWarn})
	var requests []*v1alpha1.ImageRequest
	for i := range 21 {
		requests = append(requests, f.addRequest(f.namespace, fmt.Sprintf("app%02d", i)))
	}
	isStarted := func(request *v1alpha1.ImageRequest) bool { return len(request.Status.Images) > 0 }
	kubetest.Await(t, f, requests[19], isStarted)
	kubetest.Await(t, f, f.addRequest(f.Namespace(t, nil), "neighbour"), isStarted)
	assert.NotContains(t, f.recorded(), "registry.test/app20:1")

	f.export("registry.test/app00:1")
	kubetest.Await(t, f, requests[20], isStarted)
}

// clockAhead runs at the real speed, so the controller's timers agree with it.
type clockAhead struct {
	clock.RealClock
	by time.Duration
}

func (c clockAhead) Now() time.Time                  { return time.Now().Add(c.by) }
func (c clockAhead) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

func TestRequestsAreDeletedAfterHalfAnHour(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("all", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWarn})
	answered, waiting := f.addRequest(f.namespace, "answered"), f.addRequest(f.namespace, "waiting")
	f.export("registry.test/answered:1")
	kubetest.Await(t, f, answered, (*v1alpha1.ImageRequest).Answered)
	f.stop()

	later := clockAhead{by: 30*time.Minute - time.Since(answered.CreationTimestamp.Time) - 2*time.Second}
	f.Run(t, f.own, f.endpoint.NewServer(), func(ctx context.Context, mgr ctrl.Manager) error {
		watch, err := inventory.NewWatch(ctx, mgr, inventory.Installation{OwnNamespace: f.own}, later)
		require.NoError(t, err)
		recorder, err := capture.Setup(mgr, watch)
		require.NoError(t, err)
		return request.Setup(mgr, watch, recorder)
	})
	for _, each := range []*v1alpha1.ImageRequest{answered, waiting} {
		kubetest.Eventually(t, each.Name+" is deleted", func() bool {
			return apierrors.IsNotFound(f.Get(t.Context(), client.ObjectKeyFromObject(each), &v1alpha1.ImageRequest{}))
		})
		assert.GreaterOrEqual(t, later.Since(each.CreationTimestamp.Time), 30*time.Minute, each.Name)
	}
}

func TestTheManagerWorksUntilTheTenantsCRDsArrive(t *testing.T) {
	server := kubetest.Start(t)
	for _, resource := range []string{"imagerequests", "imagereports"} {
		crd := &unstructured.Unstructured{}
		crd.SetAPIVersion("apiextensions.k8s.io/v1")
		crd.SetKind("CustomResourceDefinition")
		crd.SetName(resource + ".imagevault.dev")
		require.NoError(t, server.Delete(t.Context(), crd))
		kubetest.Eventually(t, "the CRD is gone", func() bool { return server.Get(t.Context(), client.ObjectKeyFromObject(crd), crd) != nil })
	}
	f := newFixture(t)
	f.addPolicy("all", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWarn})
	f.Add(t, f.pod("registry.test/app:1"))
	f.export("registry.test/app:1")

	_, err := envtest.InstallCRDs(server.Config, envtest.CRDInstallOptions{MaxTime: kubetest.Patience, Paths: []string{
		lab.CRDs(t) + "/imagevault.dev_imagerequests.yaml", lab.CRDs(t) + "/imagevault.dev_imagereports.yaml",
	}})
	require.NoError(t, err)
	name := metav1.ObjectMeta{Namespace: f.namespace, Name: v1alpha1.ImageReportName}
	request := f.addRequest(f.namespace, "app")
	assert.Equal(t, v1alpha1.ReasonAdmitted, kube.Ready(kubetest.Await(t, f, request, (*v1alpha1.ImageRequest).Answered).Status.Conditions).Reason)
	kubetest.Await(t, f, &v1alpha1.ImageReport{ObjectMeta: name}, func(report *v1alpha1.ImageReport) bool { return report.Summary.Exported == 1 })
}

// slowCronJobs makes them the last objects that a manager reads.
type slowCronJobs struct{ next http.RoundTripper }

func (s slowCronJobs) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.HasSuffix(request.URL.Path, "/cronjobs") {
		time.Sleep(time.Second)
	}
	return s.next.RoundTrip(request)
}

func TestANewLeaderLeavesAnUnchangedReportAlone(t *testing.T) {
	f := newFixture(t)
	f.addPolicy("all", v1alpha1.ImagePolicySpec{Mode: v1alpha1.ModeWarn})
	addTemplate := func(namespace string) *v1alpha1.ImageReport {
		template := corev1.PodTemplateSpec{Spec: f.pod("registry.test/app:1").Spec}
		template.Spec.RestartPolicy = corev1.RestartPolicyNever
		f.Add(t, &batchv1.CronJob{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app"},
			Spec:       batchv1.CronJobSpec{Schedule: "@yearly", JobTemplate: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{Template: template}}},
		})
		return &v1alpha1.ImageReport{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: v1alpha1.ImageReportName}}
	}
	isExported := func(report *v1alpha1.ImageReport) bool { return report.Summary.Exported == 1 }
	report := addTemplate(f.namespace)
	f.export("registry.test/app:1")
	before := kubetest.Await(t, f, report, isExported).Generation

	f.stop()
	later := addTemplate(f.Namespace(t, nil))
	f.Server = &kubetest.Server{Client: f.Client, Config: rest.CopyConfig(f.Config)}
	f.Config.Wrap(func(next http.RoundTripper) http.RoundTripper { return slowCronJobs{next} })
	f.start()
	kubetest.Await(t, f, later, func(report *v1alpha1.ImageReport) bool { return len(report.Images) == 1 })
	assert.Equal(t, before, kubetest.Await(t, f, report, isExported).Generation)
}
