package main

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/lab"
)

// exportedImage puts an image into the default store, a directory.
func exportedImage(t *testing.T) string {
	image := lab.StartRegistry(t).Host + "/shop:v1"
	lab.Push(t, image, lab.RandomImage(t, "linux/amd64"))
	succeed(t, "export", image)
	return image
}

func TestImageStoreFlagTakesSettingsKeysAndCAFromTheCluster(t *testing.T) {
	in := newInstallation(t)
	isolate(t)
	image, own := exportedImage(t), in.manager.Namespace
	endpoint, bucket := behindTLS(t, "eu-west-1"), objectStore(t).NewBucket(t)
	ca, err := os.ReadFile("ca.crt")
	require.NoError(t, err)
	add := func(name string, spec v1alpha1.ImageStoreSpec) {
		in.Add(t, &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"meta.helm.sh/release-namespace": own}}, Spec: spec})
	}
	closed := "http://" + lab.ReserveAddress(t)
	add("bucket", v1alpha1.ImageStoreSpec{S3: &v1alpha1.S3Store{Bucket: bucket, Prefix: "prod", Endpoint: endpoint, Region: "eu-west-1", SecretName: "keys"}})
	add("inside", v1alpha1.ImageStoreSpec{S3: &v1alpha1.S3Store{Bucket: bucket, Prefix: "prod", Endpoint: closed, SecretName: "keys"}})
	add("role", v1alpha1.ImageStoreSpec{S3: &v1alpha1.S3Store{Bucket: bucket, Prefix: "prod", Endpoint: objectStore(t).Endpoint, Identity: "WebIdentity"}})
	add("azure", v1alpha1.ImageStoreSpec{Azure: &v1alpha1.AzureStore{Account: "acme", Container: "images", Endpoint: closed, SecretName: "keys"}})
	in.Add(t,
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: "keys"}, StringData: map[string]string{"AWS_ACCESS_KEY_ID": lab.AccessKey + "\n", "AWS_SECRET_ACCESS_KEY": lab.SecretKey}},
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: "imagevault-trusted-ca"}, Data: map[string]string{"ca.crt": string(ca)}})
	run := func(args ...string) (string, error) {
		stdout, _, err := execute(t, "", append([]string{args[0], "--kubeconfig", in.kubeconfig, "--context", "production"}, args[1:]...)...)
		return stdout, err
	}
	lists := func(args ...string) {
		t.Helper()
		stdout, err := run(append([]string{"list"}, args...)...)
		require.NoError(t, err)
		assert.Contains(t, stdout, image)
	}
	fails := func(want string, args ...string) {
		t.Helper()
		_, err := run(append([]string{"list"}, args...)...)
		assert.ErrorContains(t, err, want)
	}

	_, err = run("copy", "--to-imagestore", "bucket")
	require.NoError(t, err)
	_, err = run("copy", "--imagestore", "bucket", "--to", "second")
	require.NoError(t, err)
	lists("--store", "second")
	stdout, err := run("status", "--imagestore", "bucket", "-o", "json")
	require.NoError(t, err)
	assert.Contains(t, stdout, `"repositories"`)

	fails(`no ImageStore "absent"`, "--imagestore", "absent")
	fails("PersistentVolumeClaim disk, which only a pod can mount", "--imagestore", "default")
	fails("keep one", "--imagestore", "bucket", "--store", "second")
	fails("another kind of store", "--imagestore", "bucket", "--azure-identity", "WorkloadIdentity")
	fails("(its Secret keys has none): set AZURE_STORAGE_KEY", "--imagestore", "azure")
	fails("(its Jobs use a cloud identity): set AWS_ACCESS_KEY_ID", "--imagestore", "role")
	fails("kubectl port-forward to that Service, and give the local address in --s3-endpoint", "--imagestore", "inside")
	lists("--imagestore", "inside", "--s3-endpoint", objectStore(t).Endpoint)

	t.Setenv("AWS_ENDPOINT_URL", closed)
	t.Setenv("AWS_ACCESS_KEY_ID", lab.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "meant for another service")
	lists("--imagestore", "bucket")
	t.Setenv("AWS_SECRET_ACCESS_KEY", lab.SecretKey)
	lists("--imagestore", "role")

	// This user may read the ImageStores, but neither their Secret nor the CA.
	name := metav1.ObjectMeta{Name: "store-reader"}
	in.addForTest(&rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"imagevault.dev"}, Resources: []string{"imagestores"}, Verbs: []string{"get"}}}})
	in.addForTest(&rbacv1.ClusterRoleBinding{ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "reader"}}})
	in.kubeconfig = in.KubeconfigAs(t, "production", "reader")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := run("list", "--imagestore", "bucket")
		assert.ErrorContains(c, err, "with --s3-trusted-ca, since the cluster's CA cannot be read")
	}, kubetest.Patience, 50*time.Millisecond)
	lists("--imagestore", "bucket", "--s3-trusted-ca", "ca.crt")
	_, err = run("copy", "--to-imagestore", "bucket")
	assert.ErrorContains(t, err, `secrets "keys" is forbidden`)
	assert.ErrorContains(t, err, "set TO_AWS_ACCESS_KEY_ID")
}

func TestImageStoreFlagOpensAnAzureStore(t *testing.T) {
	in := newInstallation(t)
	isolate(t)
	image, own, server := exportedImage(t), in.manager.Namespace, lab.StartAzurite(t)
	spec := &v1alpha1.AzureStore{Account: "tester", Container: server.NewContainer(t), Prefix: "prod", Endpoint: server.Endpoint, SecretName: "keys"}
	in.Add(t,
		&v1alpha1.ImageStore{
			ObjectMeta: metav1.ObjectMeta{Name: "azure", Annotations: map[string]string{"meta.helm.sh/release-namespace": own}},
			Spec:       v1alpha1.ImageStoreSpec{Azure: spec},
		},
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: own, Name: "keys"}, StringData: map[string]string{"AZURE_STORAGE_KEY": lab.AzureKey}})
	succeed(t, "copy", "--kubeconfig", in.kubeconfig, "--context", "production", "--to-imagestore", "azure")

	t.Setenv("AZURE_STORAGE_KEY", lab.AzureKey)
	stdout, _ := succeed(t, "list", "--store", "azure://tester/"+spec.Container+"/prod", "--azure-endpoint", server.Endpoint)
	assert.Contains(t, stdout, image)
}

func TestS3ProfileGivesKeysRegionAndEndpoint(t *testing.T) {
	isolate(t)
	image, location := exportedImage(t), "s3://"+objectStore(t).NewBucket(t)
	endpoint := behindTLS(t, "eu-west-1")
	t.Setenv("AWS_CONFIG_FILE", "config")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	settings := fmt.Sprintf("region = eu-west-1\nendpoint_url = %s\nca_bundle = ca.crt\n", endpoint)
	for name, content := range map[string]string{
		"config": "[profile static]\n" + settings + "[profile empty]\n" + settings +
			"[profile process]\ncredential_process = cat keys.json\n" + settings + "[profile broken]\ncredential_process = false\n" + settings,
		"credentials": fmt.Sprintf("[static]\naws_access_key_id = %s\naws_secret_access_key = %s\n", lab.AccessKey, lab.SecretKey),
		"keys.json":   fmt.Sprintf(`{"Version": 1, "AccessKeyId": %q, "SecretAccessKey": %q}`, lab.AccessKey, lab.SecretKey),
	} {
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
	_, _, err := execute(t, "", "list", "--store", location, "--s3-endpoint", objectStore(t).Endpoint)
	assert.ErrorContains(t, err, "no keys were sent")

	t.Setenv("AWS_ACCESS_KEY_ID", "another")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "service's")
	t.Setenv("AWS_REGION", "us-west-2")
	succeed(t, "copy", "--to", location, "--to-s3-profile", "static")
	for _, profile := range []string{"static", "process"} {
		stdout, _ := succeed(t, "list", "--store", location, "--s3-profile", profile)
		assert.Contains(t, stdout, image)
	}
	for profile, want := range map[string]string{
		"absent": `there is no AWS profile "absent" in config or credentials`,
		"empty":  `the AWS profile "empty" has no keys`,
		"broken": `the AWS profile "broken" gave no keys`,
	} {
		_, _, err := execute(t, "", "list", "--store", location, "--s3-profile", profile)
		assert.ErrorContains(t, err, want)
	}
	_, _, err = execute(t, "", "list", "--s3-profile", "static")
	assert.ErrorContains(t, err, "S3 seems meant")
}
