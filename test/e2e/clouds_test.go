//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

const (
	// standInHost is where pods and the API server reach the test's own servers.
	standInHost   = "s3.test"
	acrHost       = "acme.azurecr.io"
	azureAudience = "api://AzureADTokenExchange"
)

// TestClouds has steps that build on each other. Azurite and MinIO are real, and the clouds' identity services are stand-ins.
func TestClouds(t *testing.T) {
	certificate := lab.IssueCertificate(t, cluster.CAFile(t), strings.TrimSuffix(cluster.CAFile(t), ".crt")+".key", standInHost, acrHost)
	azurite := lab.StartAzuriteTLS(t, standInHost, certificate)
	container := azurite.NewContainer(t)
	cluster.Apply(t, fmt.Sprintf(`
{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s}}
---
{apiVersion: v1, kind: Secret, metadata: {name: azure-key, namespace: %[1]s}, stringData: {AZURE_STORAGE_KEY: %[2]q}}
`, cluster.Namespace, lab.AzureKey))
	cluster.InstallOnVolume(t, "replicas=1", "policy.rescue=Public", "store.azure.account="+lab.AzureAccount, "store.azure.container="+container,
		"store.azure.prefix=prod", "store.azure.endpoint="+azurite.Endpoint, "store.azure.secretName=azure-key")
	cloud := &lab.Cloud{Lifetime: time.Hour}

	t.Run("an export to Azure with the account's key", func(t *testing.T) {
		u := newUser(t)
		content, err := random.Image(20<<20, 1) // in three blocks
		require.NoError(t, err)
		image := u.image("large")
		lab.Push(t, image, content)
		u.add(u.newIdlePod(image))
		u.awaitExported(image)

		t.Setenv("AZURE_STORAGE_SAS_TOKEN", lab.NewSAS(t, container, "rl", time.Hour))
		target := lab.StartRegistry(t)
		cluster.Run(t, program, "restore", image, "--to", "http://"+target.Host, "--store", "azure://"+lab.AzureAccount+"/"+container+"/prod",
			"--azure-endpoint", azurite.Endpoint, "--azure-trusted-ca", cluster.CAFile(t))
		digest, err := content.Digest()
		require.NoError(t, err)
		requireServed(t, target, map[string]string{image: digest.String()})
	})
	t.Run("a workload identity exports from ACR and rescues from Azure", func(t *testing.T) { testWorkloadIdentity(t, cloud, certificate) })
	t.Run("to Google with the Job's identity", func(t *testing.T) { testGoogleIdentity(t, cloud, certificate) })
}

func testWorkloadIdentity(t *testing.T, cloud *lab.Cloud, certificate *lab.Certificate) {
	u, behind := newUser(t), lab.StartRegistry(t)
	injectWorkloadIdentity(t, certificate, certificate.Serve(t, standInHost, trustingJobs(u, cloud)))
	proxy := tunnelTo(t, certificate.Serve(t, standInHost, lab.NewACR(cloud, behind.Host)))
	cluster.Kubectl(t, "delete", "secret/azure-key", "-n", cluster.Namespace)
	u.awaitStoreFault("Create it with the key AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN")
	u.editStore(func(store *v1alpha1.ImageStore) {
		store.Spec.Azure.SecretName = ""
		store.Spec.Azure.Identity = "WorkloadIdentity"
		store.Spec.CloudIdentity = true
		store.Spec.Job.Env = []corev1.EnvVar{{Name: "HTTPS_PROXY", Value: proxy}, {Name: "NO_PROXY", Value: ".test"}}
	})
	u.awaitStoreReady()

	image, digest := acrHost+"/shop:v1", lab.PushRunnable(t, behind.Host+"/shop:v1")
	u.add(u.newIdlePod(image))
	status := u.awaitExported(image).Status
	require.Equal(t, digest, status.Digest)
	require.False(t, status.Public)
	require.Subset(t, cloud.Asked(), []string{lab.Entra, lab.ACR})

	// Once the rollout is over, no `serve` has the account's key.
	serve := "deployment/" + jobs.ServeName("default")
	cluster.Kubectl(t, "wait", serve, "-n", cluster.Namespace, `--for=jsonpath={.spec.template.metadata.labels.azure\.workload\.identity/use}=true`)
	cluster.Kubectl(t, "rollout", "status", serve, "-n", cluster.Namespace, "--timeout=1m")
	lost, digest := u.backUp("lost")
	awaitRescueReady(t)
	cluster.Crane(t, "delete", atDigest(lost, digest))
	pod := u.newPod(lost)
	u.add(pod)
	require.Regexp(t, "^"+rescueHost+"/rescue/.*@"+digest+"$", u.awaitRunning(pod).Spec.Containers[0].Image)
}

func testGoogleIdentity(t *testing.T, cloud *lab.Cloud, certificate *lab.Certificate) {
	u, bucket := newUser(t), cluster.NewBucket(t)
	endpoint := "https://" + certificate.Serve(t, standInHost, lab.NewGCS(strings.TrimPrefix(cluster.S3Endpoint, "http://")))
	metadata := serveToPods(t, cloud.ServeHTTP)
	u.editStore(func(store *v1alpha1.ImageStore) {
		store.Spec.Azure = nil
		store.Spec.S3 = &v1alpha1.S3Store{Bucket: bucket, Endpoint: endpoint, Identity: "Google"}
		store.Spec.CloudIdentity = false
		store.Spec.Job.Env = []corev1.EnvVar{{Name: "GCE_METADATA_HOST", Value: metadata}}
	})
	u.awaitStoreReady()
	_, digest := u.backUp("app")
	require.Contains(t, cluster.Run(t, "mc", "find", "s3/"+bucket), strings.TrimPrefix(digest, "sha256:"))
	require.Contains(t, cloud.Asked(), lab.Google)
}

// trustingJobs stands in for a federated credential: it takes the API server's tokens for the Jobs' service account.
func trustingJobs(u *user, cloud *lab.Cloud) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if token := r.PostFormValue("client_assertion"); token != "" {
			review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{azureAudience}}}
			if u.Create(r.Context(), review) == nil && review.Status.User.Username == "system:serviceaccount:"+cluster.Namespace+":imagevault-job" {
				r.PostForm.Set("client_assertion", lab.PodToken)
			}
		}
		cloud.ServeHTTP(w, r)
	}
}

// injectWorkloadIdentity does what the webhook of AKS does to the pods that have its label.
func injectWorkloadIdentity(t *testing.T, certificate *lab.Certificate, authority string) {
	patch := fmt.Sprintf(`[
		{"op": "add", "path": "/spec/volumes/-", "value": {"name": "azure", "projected": {"sources": [{"serviceAccountToken": {"path": "token", "audience": %q}}]}}},
		{"op": "add", "path": "/spec/containers/0/volumeMounts/-", "value": {"name": "azure", "mountPath": "/var/run/secrets/azure"}},
		{"op": "add", "path": "/spec/containers/0/env/-", "value": {"name": "AZURE_FEDERATED_TOKEN_FILE", "value": "/var/run/secrets/azure/token"}},
		{"op": "add", "path": "/spec/containers/0/env/-", "value": {"name": "AZURE_TENANT_ID", "value": %q}},
		{"op": "add", "path": "/spec/containers/0/env/-", "value": {"name": "AZURE_CLIENT_ID", "value": %q}},
		{"op": "add", "path": "/spec/containers/0/env/-", "value": {"name": "AZURE_AUTHORITY_HOST", "value": "https://%s/"}}
	]`, azureAudience, lab.AzureTenant, lab.AzureClient, authority)
	host := certificate.Serve(t, standInHost, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if assert.NoError(t, json.NewDecoder(r.Body).Decode(&review)) {
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Patch: []byte(patch), PatchType: new(admissionv1.PatchTypeJSONPatch)}
			_ = json.NewEncoder(w).Encode(review)
		}
	}))
	cluster.Apply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: workload-identity}
webhooks:
  - name: workload-identity.azure.test
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {url: "https://%s", caBundle: %s}
    objectSelector: {matchLabels: {azure.workload.identity/use: "true"}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
`, host, base64.StdEncoding.EncodeToString(certificate.PEM)))
	t.Cleanup(func() { cluster.Kubectl(t, "delete", "mutatingwebhookconfiguration/workload-identity") })
}

// tunnelTo returns a proxy that leads the connections for ACR, which no DNS here knows, to an address.
func tunnelTo(t *testing.T, address string) string {
	return serveToPods(t, func(w http.ResponseWriter, r *http.Request) {
		if assert.Equal(t, "CONNECT "+acrHost+":443", r.Method+" "+r.Host) {
			tunnel(t, w, address)
		}
	})
}
