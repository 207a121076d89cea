//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

const idleWorkloads = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: billing}
imagePullSecrets: [{name: login}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: %q}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: billing}
spec:
  suspend: true
  schedule: "@daily"
  jobTemplate: {spec: {template: {spec: {serviceAccountName: billing, restartPolicy: Never, containers: [{name: billing, image: %q}]}}}}
`

const snapshotOfNamespace = `
apiVersion: imagevault.dev/v1alpha1
kind: ClusterImageExport
metadata: {name: %s}
spec: {namespaces: [%s], archives: {basePath: /exports}, deletionPolicy: %s}
`

func testSnapshots(t *testing.T) {
	u := newUser(t)
	bucket := u.awaitStoreReady().Spec.S3.Bucket
	useMinIO(t)
	imagevault := func(args ...string) string {
		return cluster.Run(t, program, append(args, "--store", "s3://"+bucket)...)
	}
	archives := func(export string) []string {
		return strings.Fields(cluster.MC(t, "find", "s3/"+bucket, "--path", "*exports/"+export+"/*.tar"))
	}
	digests := u.addIdleWorkloads()

	cluster.Apply(t, fmt.Sprintf(snapshotOfNamespace, "kept", u.namespace, "Retain")+"---"+fmt.Sprintf(snapshotOfNamespace, "dropped", u.namespace, "Delete"))
	cluster.Kubectl(t, "wait", "--for=condition=Ready", "clusterimageexport/kept", "clusterimageexport/dropped", "--timeout=2m")
	require.Len(t, archives("dropped"), len(digests))
	require.Equal(t, len(digests), strings.Count(imagevault("list"), "/dropped/"))

	web := u.image("web")
	moved := lab.PushImage(t, web)
	kubetest.Edit(t, u, u.record(web), func(record *v1alpha1.ClusterImage) {
		record.Annotations = map[string]string{v1alpha1.AnnotationRequestedAt: "now"}
	})
	cluster.Kubectl(t, "delete", "clusterimageexport/kept", "clusterimageexport/dropped", "--timeout=2m")
	kubetest.Await(t, u, u.record(web), func(record *v1alpha1.ClusterImage) bool { return record.Status.Digest == moved })

	require.Empty(t, archives("dropped"))
	require.NotContains(t, imagevault("list")+imagevault("list", "--snapshots"), "/dropped/")
	require.Equal(t, len(digests), strings.Count(imagevault("list"), "/kept/"))

	target := lab.StartRegistry(t).Host
	imagevault("restore", "--snapshot", "kept", "--namespace", u.namespace, "--to", target)
	for image, digest := range digests {
		require.Equal(t, digest, lab.Pull(t, target+"/"+image), image)
	}

	tars, tar := archives("kept"), filepath.Join(t.TempDir(), "web.tar")
	require.Len(t, tars, len(digests))
	cluster.MC(t, "cp", tars[len(tars)-1], tar) // web is the last by name
	ctr := newCtr(t)
	ctr.run(t, "images", "import", "--no-unpack", tar)
	require.Regexp(t, web+` +\S+ +`+digests[web], ctr.run(t, "images", "list"))
}

// addIdleWorkloads refers to three images that no pod has, and returns their digests.
func (u *user) addIdleWorkloads() map[string]string {
	t := u.t
	former, formerDigest := u.pushRunnable("former")
	web, webDigest := u.pushRunnable("web")
	billing := u.pushApp(cluster.PrivateRegistry, "billing", privateCredentials)
	cluster.Kubectl(t, "create", "secret", "docker-registry", "login", "-n", u.namespace,
		"--docker-server", cluster.PrivateRegistry, "--docker-username", cluster.Login, "--docker-password", cluster.Password)
	cluster.Apply(t, fmt.Sprintf(idleWorkloads, former, billing.image), "-n", u.namespace)
	t.Cleanup(func() {
		cluster.Kubectl(t, "delete", "deployments,replicasets,cronjobs", "--all", "-n", u.namespace, "--wait=false")
	})

	deployment := &appsv1.Deployment{}
	deployment.Namespace, deployment.Name = u.namespace, "web"
	kubetest.Await(t, u, deployment, func(d *appsv1.Deployment) bool { return d.Status.ObservedGeneration > 0 })
	kubetest.Edit(t, u, deployment, func(d *appsv1.Deployment) {
		d.Spec.Template.Spec.Containers = []corev1.Container{{Name: "web", Image: web}}
	})
	return map[string]string{former: formerDigest, web: webDigest, billing.image: billing.digest}
}
