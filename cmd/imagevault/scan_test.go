package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/scan"
	"github.com/imagevault/imagevault/test/lab"
)

func TestScanEndsWithWhatToDoNext(t *testing.T) {
	in, host := newInstallation(t), lab.StartRegistry(t).Host
	isolate(t)
	args := []string{"scan", "--kubeconfig", in.kubeconfig, "--context", "production", "-n", in.shop}
	lab.PushImage(t, host+"/web:1")
	in.Add(t, podOf(in.shop, host+"/web:1"))
	stdout, stderr := succeed(t, args...)
	assert.Regexp(t, `^Namespace \S+ refers to 1 image.\n +1 can be pulled\n\nA backup will take [\d.]+ KiB.*\n\nNext\n- Install imagevault, .*\n$`, stdout)
	assert.Contains(t, stderr, "Checking 1 image")

	pod := podOf(in.shop, host+"/gone:1", "a\x1b[2Jb")
	pod.Spec.NodeName = "worker"
	in.Add(t, pod)
	kubetest.EditStatus(t, in, pod, func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a", Image: host + "/gone:1", ImageID: host + "/gone@" + oldDigest.String()}}
	})
	for i := range mostScanRows + 2 {
		in.Add(t, podOf(in.shop, fmt.Sprint(host, "/lost:", i)))
	}
	stdout, _ = succeed(t, args...)
	assert.Regexp(t, `/gone:1 +deleted upstream +worker +`+in.shop+"/Pod/"+pod.Name, stdout)
	assert.Equal(t, mostScanRows, strings.Count(stdout, "/lost:"))
	assert.Contains(t, stdout, "and 2 more")
	assert.NotContains(t, stdout, "\x1b")
	assert.Regexp(t, `store.saveFromNodes.enabled=true.*\n$`, stdout)

	stdout, _ = succeed(t, append(args, "-o", "json")...)
	var report scan.Report
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	assert.Len(t, report.In(scan.Lost), mostScanRows+2)

	_, _, err := execute(t, "", "scan", "--kubeconfig", in.kubeconfig, "--context", "production", "--as", "stranger")
	assert.ErrorContains(t, err, "give -n NAMESPACE")
}

func TestScanNamesEachCauseOfDoubtOnce(t *testing.T) {
	report := &scan.Report{Unmeasured: 3, Unread: []scan.Unread{{What: "nodes", Forbidden: true}}}
	for _, name := range []string{"a", "b", "c"} {
		report.Images = append(report.Images, scan.Image{
			Reference: "r.test/" + name, Registry: "r.test", State: scan.Unchecked, Reason: scan.ReasonNoLogin, Message: "requires credentials",
		})
	}
	var out strings.Builder
	require.NoError(t, writeScan(&out, report, ""))
	assert.Contains(t, out.String(), "you may not list nodes.")
	assert.Regexp(t, "Could not check\n.*\nr.test/a and 2 more +requires credentials\n\nThe size of 3 images is not known.\n", out.String())
	assert.Contains(t, out.String(), "credentials for r.test with docker login,")
	assert.NotContains(t, out.String(), "saveFromNodes")

	out.Reset()
	report.Images[0].Reason = "Unreachable"
	report.Images[0].Nodes = []string{"worker"}
	require.NoError(t, writeScan(&out, report, ""))
	assert.Regexp(t, "If r.test is gone for good.*saveFromNodes", out.String())
}
