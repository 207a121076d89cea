package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/yaml"

	"github.com/imagevault/imagevault/certs"
	"github.com/imagevault/imagevault/exporter"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/webhook"
)

const (
	alertsFile    = "../../config/chart/monitoring/alerts.yaml"
	dashboardFile = "../../config/chart/monitoring/dashboard.json"
)

var (
	metricDescribed = regexp.MustCompile(`fqName: "(\w+)".*variableLabels: \{(.*)\}\}`)
	metricUsed      = regexp.MustCompile(`imagevault_\w+`)
	labelsUsed      = regexp.MustCompile(`by \(([\w, ]+)\)|[{,] ?(\w+)(?:=|!=|!~)|\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
)

// managerMetrics sets up a manager's parts, and returns the labels of each metric that they register.
func managerMetrics(t *testing.T) map[string][]string {
	mgr, err := ctrl.NewManager(kubetest.Start(t).Config, ctrl.Options{Scheme: kube.NewScheme(), Controller: config.Controller{SkipNameValidation: new(true)}})
	require.NoError(t, err)
	registry := prometheus.NewRegistry()
	certificate, err := certs.NewServer(certs.Options{Namespace: kube.Name, Provider: "auto", Metrics: registry})
	require.NoError(t, err)
	require.NoError(t, errors.Join(
		certs.Setup(mgr, certificate),
		webhook.Setup(t.Context(), mgr, webhook.Options{Namespace: kube.Name, Metrics: registry}),
		exporter.Setup(t.Context(), mgr, exporter.Options{Namespace: kube.Name, Metrics: registry}),
	))
	descriptions := make(chan *prometheus.Desc)
	go func() { registry.Describe(descriptions); close(descriptions) }()
	metrics := map[string][]string{}
	for description := range descriptions {
		match := metricDescribed.FindStringSubmatch(description.String())
		metrics[match[1]] = strings.Split(match[2], ",")
	}
	return metrics
}

// query is PromQL, with the text that shows its labels.
type query struct {
	Expr, LegendFormat string
	Instant            bool
}

func shippedQueries(t *testing.T) (queries []query) {
	var shipped struct {
		Panels []struct {
			Type    string
			Targets []query
		}
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary string }
			}
		}
	}
	require.NoError(t, json.Unmarshal([]byte(contentOf(t, dashboardFile)), &shipped))
	require.NoError(t, yaml.Unmarshal([]byte(contentOf(t, alertsFile)), &shipped))
	require.NotEmpty(t, shipped.Panels)
	for _, panel := range shipped.Panels {
		// Over a range, a stat would show its last value in green long after the manager fell silent.
		assert.Equal(t, panel.Type == "stat", panel.Targets[0].Instant, panel.Targets[0].Expr)
		queries = append(queries, panel.Targets...)
	}
	for _, rule := range shipped.Groups[0].Rules {
		queries = append(queries, query{Expr: rule.Expr, LegendFormat: rule.Annotations.Summary})
	}
	return queries
}

func TestDashboardAlertsAndManualNameRealMetrics(t *testing.T) {
	metrics, manual := managerMetrics(t), contentOf(t, "../../docs/monitoring.md")
	for name := range metrics {
		assert.True(t, strings.Contains(manual, "| `"+name+"` |"), "docs/monitoring.md lacks %s", name)
	}
	for _, q := range shippedQueries(t) {
		names := metricUsed.FindAllString(q.Expr, -1)
		require.NotEmpty(t, names, q.Expr)
		for _, series := range names {
			name, bucket := strings.CutSuffix(series, "_bucket")
			labels, exists := metrics[name]
			assert.True(t, exists, "no metric %s", name)
			if bucket {
				labels = slices.Concat(labels, []string{"le"})
			}
			for _, match := range labelsUsed.FindAllStringSubmatch(q.Expr+q.LegendFormat, -1) {
				assert.Subset(t, labels, strings.Split(strings.Join(match[1:], ""), ", "), q.Expr)
			}
		}
	}
}

func TestAlertsFireAndQueriesParse(t *testing.T) {
	const cases = "testdata/alerts_test.yaml"
	contentOf(t, cases) // so that Go's test cache knows of it
	mustRun(t, "promtool", "test", "rules", cases)

	rules := "groups:\n- name: queries\n  rules:\n"
	for i, q := range shippedQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(q.Expr, "$__rate_interval", "5m"))
	}
	file := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(file, []byte(rules), 0o600))
	mustRun(t, "promtool", "check", "rules", file)
}

func TestChartShipsAlertsAndDashboardUnchanged(t *testing.T) {
	chart := mustRender(t, "monitoring: {serviceMonitor: true, alerts: true, dashboard: true, labels: {release: stack}}")
	type object struct {
		Metadata struct{ Labels map[string]string }
		Spec     json.RawMessage
		Data     map[string]string
	}
	rules, dashboard := objectIn[object](t, chart, "PrometheusRule/imagevault"), objectIn[object](t, chart, "ConfigMap/imagevault-dashboard")
	assert.YAMLEq(t, contentOf(t, alertsFile), string(rules.Spec))
	assert.JSONEq(t, contentOf(t, dashboardFile), dashboard.Data["imagevault.json"])
	assert.Equal(t, "1", dashboard.Metadata.Labels["grafana_dashboard"])
	for _, each := range []object{rules, dashboard, objectIn[object](t, chart, "ServiceMonitor/imagevault")} {
		assert.Subset(t, each.Metadata.Labels, map[string]string{"release": "stack", "app.kubernetes.io/name": kube.Name})
	}
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func mustRun(t *testing.T, tool string, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), lab.Tool(t, tool), args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
