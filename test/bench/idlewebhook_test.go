//go:build bench

package bench

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/test/cluster"
)

const (
	idleImage = "system.test/idlewebhook:dev"
	// idleEntry is the name under which the API server knows the webhook.
	idleEntry = "idle.bench.test"
	// copyPrefix starts the name of a copy of one of our entries.
	copyPrefix = "copy."
)

// startIdleWebhook has the API server call ./idlewebhook, in a pod behind a Service, for each new
// pod of one namespace.
func startIdleWebhook(b *testing.B, watched string) {
	binary := filepath.Join(b.TempDir(), "idlewebhook")
	cluster.Run(b, "go", "build", "-trimpath", "-o", binary, "./test/bench/idlewebhook")
	cluster.Run(b, "go", "run", "-trimpath", "./hack/image", "-image", idleImage, "linux/"+runtime.GOARCH+"="+binary)

	home := cluster.NewNamespace(b)
	certificate, key, err := certutil.GenerateSelfSignedCertKey("idle."+home+".svc", nil, nil)
	require.NoError(b, err)
	encode := base64.StdEncoding.EncodeToString
	b.Cleanup(func() { cluster.Kubectl(b, "delete", "validatingwebhookconfiguration/idle", "--ignore-not-found") })
	cluster.Apply(b, fmt.Sprintf(idleManifests, home, watched, idleImage, idleEntry, encode(certificate), encode(key)))
	cluster.Kubectl(b, "wait", "--for=condition=Ready", "pod/idle", "-n", home, "--timeout=3m")
}

// copyEntriesToIdleWebhook has the API server call the idle webhook for one namespace, just as it calls our entries of those names.
func copyEntriesToIdleWebhook(b *testing.B, c client.Client, watched string, names ...string) {
	var ours, idle admissionv1.ValidatingWebhookConfiguration
	require.NoError(b, c.Get(b.Context(), client.ObjectKey{Name: kube.Name}, &ours))
	require.NoError(b, c.Get(b.Context(), client.ObjectKey{Name: "idle"}, &idle))
	for _, entry := range ours.Webhooks {
		if slices.Contains(names, entry.Name) {
			entry.Name, entry.ClientConfig = copyPrefix+entry.Name, idle.Webhooks[0].ClientConfig
			entry.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: watched}}
			idle.Webhooks = append(idle.Webhooks, entry)
		}
	}
	require.Len(b, idle.Webhooks, 1+len(names))
	require.NoError(b, c.Update(b.Context(), &idle))
}

const idleManifests = `
apiVersion: v1
kind: Secret
metadata: {name: idle, namespace: %[1]s}
data: {tls.crt: %[5]s, tls.key: %[6]s}
---
apiVersion: v1
kind: Pod
metadata: {name: idle, namespace: %[1]s, labels: {app: idle}}
spec:
  containers:
    - name: idle
      image: %[3]s
      volumeMounts: [{name: tls, mountPath: /tls}]
  volumes: [{name: tls, secret: {secretName: idle}}]
---
apiVersion: v1
kind: Service
metadata: {name: idle, namespace: %[1]s}
spec:
  selector: {app: idle}
  ports: [{port: 9443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: idle}
webhooks:
  - name: %[4]s
    clientConfig:
      service: {namespace: %[1]s, name: idle, port: 9443}
      caBundle: %[5]s
    rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: %[2]s}
    failurePolicy: Fail
    sideEffects: None
    admissionReviewVersions: [v1]
`
