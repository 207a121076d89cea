package main

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/browser"
)

var picture = flag.Bool("picture", false, "write docs/report.png")

// exampleWorkloads are namespace/name, with the MiB of each image. An image of size 0 has no backup.
var exampleWorkloads = map[string]map[string]int64{
	"checkout/web":       {"nginx:1.27": 68, "ghcr.io/acme/storefront:4.2.0": 212},
	"checkout/cart":      {"ghcr.io/acme/cart:2.8.1": 96, "redis:7.4": 43},
	"checkout/db":        {"postgres:17.2": 154, "bitnami/pgbouncer:1.23": 61},
	"payments/api":       {"ghcr.io/acme/payments:9.1.3": 131, "envoyproxy/envoy:v1.32.3": 59},
	"payments/ledger":    {"ghcr.io/acme/ledger:3.0.0": 88, "acme/legacy-export:0.9": 0},
	"payments/queue":     {"rabbitmq:4.0": 104},
	"monitoring/metrics": {"quay.io/prometheus/prometheus:v3.1.0": 112, "quay.io/prometheus/alertmanager:v0.28.0": 32},
	"monitoring/grafana": {"grafana/grafana:11.4.0": 127, "registry.k8s.io/kube-state-metrics/kube-state-metrics:v2.14.0": 14},
	"ingress/controller": {"registry.k8s.io/ingress-nginx/controller:v1.12.0": 101, "quay.io/jetstack/cert-manager-controller:v1.16.2": 21},
	"sandbox/notebook":   {"quay.io/jupyter/base-notebook:2025-01-06": 0, "redis:7.4": 43},
}

func (in *installation) addExample() {
	for workload, images := range exampleWorkloads {
		namespace, name, _ := strings.Cut(workload, "/")
		labels := map[string]string{"backup": "yes"}
		if namespace == "sandbox" {
			labels = nil
		}
		in.ensureNamespace(namespace, labels)
		var names []string
		for image, size := range images {
			names = append(names, image)
			if labels != nil {
				in.addRecord(image, exampleStatus(image, size))
			}
		}
		in.addDeploymentWithPods(namespace, name, 2, names...)
	}
	in.addRecord("registry.k8s.io/pause:3.10", exampleStatus("pause", 1))
	// The manager moves to a namespace whose name is not random.
	require.NoError(in.t, in.Delete(in.t.Context(), in.manager))
	in.manager.ObjectMeta = metav1.ObjectMeta{Namespace: "imagevault-system", Name: kube.Name}
	in.manager.Spec.Template.Spec.Containers[0].Args = []string{"--additional-images=registry.k8s.io/pause:3.10"}
	in.ensureNamespace(in.manager.Namespace, nil)
	in.Add(in.t, in.manager)
	in.addRecord("imagevault", exampleStatus("imagevault", 19))
	kubetest.EditStatus(in.t, in, in.manager, func(d *appsv1.Deployment) { d.Status.Replicas, d.Status.ReadyReplicas = 1, 1 })
}

func (in *installation) ensureNamespace(name string, labels map[string]string) {
	require.NoError(in.t, client.IgnoreAlreadyExists(in.Create(in.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})))
}

func exampleStatus(image string, mebibytes int64) func(*v1alpha1.ClusterImageStatus) {
	return func(status *v1alpha1.ClusterImageStatus) {
		if mebibytes == 0 {
			status.Phase = v1alpha1.PhaseFailed
			kube.SetReady(&status.Conditions, 1, metav1.ConditionFalse, "Unauthorized", "The registry refuses the credentials of its pull secret.", time.Now())
			return
		}
		exportedAs(digest.FromString(image))(status)
		status.Size = mebibytes << 20
		if strings.HasPrefix(image, "bitnami/") {
			meta.SetStatusCondition(&status.Conditions, metav1.Condition{
				Type: v1alpha1.ConditionLastCopy, Status: metav1.ConditionTrue, Reason: "NotFound", Message: "Its registry no longer has it.",
			})
		}
	}
}

var tags = regexp.MustCompile(`(\s*<[^>]*>\s*)+`)

// page returns the HTML report of an incomplete cluster, and its text.
func (in *installation) page(args ...string) (html, text string) {
	in.t.Helper()
	html, err := in.status(append(args, "-o", "html")...)
	require.ErrorIs(in.t, err, errIncomplete)
	return html, tags.ReplaceAllString(html, " ")
}

func TestStatusAsHTML(t *testing.T) {
	in := newInstallation(t)
	in.addExample()
	_, text := in.page()
	for _, want := range []string{
		"production · all namespaces", "2 of 20 images are not backed up", "Last verification Never", "Last snapshot Never", "Last replication Never",
		"docker.io 1 at risk 8 of 9 Workloads at risk: payments/Deployment/ledger. It has already lost 1 image", "ghcr.io None at risk 4 of 4", "sandbox 1 at risk 1 of 2",
		"checkout 634 MiB", "payments/ Deployment/ledger 2 pods", "refuses the credentials",
	} {
		assert.Contains(t, text, want)
	}
	report := in.report()
	assert.Equal(t, 20, report.Total.Images+report.WithoutPods.Total.Images, "the page counts as the table does")

	ago := func(age time.Duration) *metav1.Time { return &metav1.Time{Time: time.Now().Add(-age)} }
	kubetest.EditStatus(t, in, in.store, func(store *v1alpha1.ImageStore) {
		store.Status.Verify.Last = &v1alpha1.VerifyRound{StartedAt: *ago(51 * time.Hour), FinishedAt: ago(50 * time.Hour), Present: 18, Hashed: 18}
	})
	in.addReplica(ago(12 * time.Minute).Time)
	addSnapshot := func(name string, age time.Duration, phase v1alpha1.Phase, namespaces ...v1alpha1.NamespaceName) {
		export := &v1alpha1.ClusterImageExport{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.ClusterImageExportSpec{Namespaces: namespaces}}
		in.Add(t, export)
		kubetest.EditStatus(t, in, export, func(export *v1alpha1.ClusterImageExport) {
			export.Status = v1alpha1.ClusterImageExportStatus{Phase: phase, CompletionTime: ago(age), Snapshot: &v1alpha1.SnapshotStatus{StoreID: "first"}}
		})
	}
	addSnapshot("nightly", 9*time.Hour, v1alpha1.PhaseExported)
	addSnapshot("failed", time.Hour, v1alpha1.PhaseFailed)
	html, text := in.page()
	for _, want := range []string{"Last verification 2 days earlier", "Last snapshot 9 hours earlier", "Last replication 12 minutes earlier"} {
		assert.Contains(t, text, want)
	}
	if *picture {
		tab := browser.Open(t, html)
		tab.Do(chromedp.EmulateViewport(1160, 852))
		require.NoError(t, os.WriteFile("../../docs/report.png", browser.Get(tab, chromedp.CaptureScreenshot()), 0o644))
	}

	addSnapshot("checkout-only", 2*time.Hour, v1alpha1.PhaseExported, "checkout")
	_, text = in.page("-n", "payments")
	assert.Contains(t, text, "Last snapshot 9 hours earlier")
	assert.NotContains(t, text, "storefront", "a namespace's page names no other's images")

	schedule := &v1alpha1.ExportSchedule{ObjectMeta: metav1.ObjectMeta{Name: "hourly"}, Spec: v1alpha1.ExportScheduleSpec{Schedule: "0 * * * *"}}
	in.Add(t, schedule)
	kubetest.EditStatus(t, in, schedule, func(schedule *v1alpha1.ExportSchedule) {
		schedule.Status = v1alpha1.ExportScheduleStatus{LastSuccessfulTime: ago(30 * time.Minute), LastSnapshot: "hourly-1"}
		kube.SetReady(&schedule.Status.Conditions, 1, metav1.ConditionFalse, "Played", "The last run failed.", time.Now())
	})
	_, text = in.page()
	assert.Contains(t, text, "Last snapshot 30 minutes earlier", "a schedule outlives the objects of its snapshots")
	assert.Contains(t, text, "ExportSchedule hourly is not ready: The last run failed.")

	in.addForTest(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "auditor"}, Rules: []rbacv1.PolicyRule{
		{Verbs: []string{"get", "list"}, APIGroups: []string{"", "apps", "batch", "admissionregistration.k8s.io"}, Resources: []string{"*"}},
		{Verbs: []string{"list"}, APIGroups: []string{v1alpha1.GroupVersion.Group}, Resources: []string{"imagepolicies", "imagestores", "clusterimages"}},
	}})
	in.addForTest(&rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "auditor"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "auditor"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "auditor"}},
	})
	kubetest.Eventually(t, "the auditor has rights", func() bool {
		_, err := in.status("--as", "auditor")
		return exitStatus(err) == 2
	})
	_, text = in.page("--as", "auditor")
	assert.Contains(t, text, "Last snapshot Not readable")
}
