// Package policygen generates policy files, from a cluster's Nodes or from the settings of kubelet-csr-approver.
package policygen

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

// Translation is a policy file that approximates the settings of kubelet-csr-approver.
type Translation struct {
	Policy string
	// Warnings describe the differences in behavior. Policy repeats them as comments.
	Warnings []string
}

const deploymentHint = "omit the file to read the running Deployment"

// terraformBlock matches the first line of a top-level block in a Terraform file.
var terraformBlock = regexp.MustCompile(
	`(?m)^((resource|data|module|variable|provider|output)([ \t]+"?[\w-]+"?){1,2}|locals|terraform)[ \t]*\{`)

// TranslateSettings converts the kubelet-csr-approver settings in text to a policy. text is YAML that contains the
// chart's values or the Deployment, at any depth.
func TranslateSettings(text []byte) (Translation, error) {
	if len(text) > policyfile.MaxBytes {
		return Translation{}, fmt.Errorf("settings file exceeds 1 MiB: got %d bytes", len(text))
	}
	if terraformBlock.Match(text) {
		return Translation{}, errors.New("the file is a Terraform configuration, and only YAML is supported: pass " +
			"the output of helm get values, or " + deploymentHint)
	}
	config, err := readApproverConfig(text)
	if err != nil {
		return Translation{}, err
	}
	if err := config.checkSettingsComplete(); err != nil {
		return Translation{}, err
	}
	body, err := config.formatPolicy()
	if err != nil {
		return Translation{}, err
	}
	if _, err := policyfile.Parse("translated policy", []byte(body)); err != nil {
		return Translation{}, err
	}
	warnings := config.listWarnings()
	var header strings.Builder
	header.WriteString("# Translated from kubelet-csr-approver's settings.\n")
	for _, warning := range warnings {
		fmt.Fprintf(&header, "# Note: %s\n", strings.TrimSuffix(events.QuoteUnprintable(warning), "."))
	}
	return Translation{Policy: header.String() + body, Warnings: warnings}, nil
}

// templateVariable matches a value that a shell, Flux, Helm or SOPS substitutes later.
var templateVariable = regexp.MustCompile(`\$\{[A-Za-z_][^}]*\}|\$\([A-Z_]+\)|\$[A-Z_]{2,}|\{\{.*\}\}|^ENC\[`)

// checkSettingsComplete returns an error if settings are missing or ambiguous, which could make the policy too
// permissive.
func (c *approverConfig) checkSettingsComplete() error {
	hasRestrictions := c.isSet("providerRegex") && c.isSet("providerIpPrefixes")
	switch {
	case len(c.conflicts) > 0:
		return fmt.Errorf("%s: pass a file with the settings of one approver, or %s",
			strings.Join(slices.Sorted(slices.Values(c.conflicts)), ", "), deploymentHint)
	case len(c.externalSources) > 0 && !hasRestrictions:
		return fmt.Errorf("the file references settings in %s: pass a file that includes them, or %s",
			strings.Join(c.externalSources, " and "), deploymentHint)
	case len(c.values) == 0 && !c.hasContainer:
		return errors.New("the file has no kubelet-csr-approver setting, such as providerRegex or PROVIDER_REGEX: " +
			deploymentHint)
	}
	for _, setting := range approverSettings {
		if variable := templateVariable.FindString(c.values[setting.chartKey]); variable != "" {
			return fmt.Errorf("%s contains the unexpanded variable %s: %s", setting.chartKey, variable, deploymentHint)
		}
	}
	return nil
}

func (c *approverConfig) isSet(setting string) bool { return c.values[setting] != "" }

func (c *approverConfig) isEnabled(setting string) bool {
	isTrue, _ := strconv.ParseBool(c.values[setting])
	return isTrue || slices.Contains([]string{"yes", "on"}, strings.ToLower(c.values[setting]))
}

func isAnchored(expression string) bool {
	return strings.HasPrefix(expression, "^") && strings.HasSuffix(expression, "$")
}

// getProviderRegex returns providerRegex without surrounding quotes, because the chart inserts it into YAML verbatim.
func (c *approverConfig) getProviderRegex() string {
	expression := c.values["providerRegex"]
	if strings.IndexAny(expression, `"'`) == 0 {
		_ = yaml.Unmarshal([]byte(expression), &expression) // on error, expression is unchanged
	}
	return expression
}

func (c *approverConfig) formatPolicy() (string, error) {
	var ranges []string
	prefixes := strings.NewReplacer(`\,`, " ", ",", " ", "{", "", "}", "").Replace(c.values["providerIpPrefixes"])
	for text := range strings.FieldsSeq(cmp.Or(prefixes, "0.0.0.0/0 ::/0")) {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return "", fmt.Errorf("invalid providerIpPrefixes entry %q: expected a CIDR range", text)
		}
		ranges = append(ranges, prefix.Masked().String())
	}
	seconds, err := strconv.ParseFloat(cmp.Or(c.values["maxExpirationSeconds"], strconv.Itoa(367*24*3600)), 64)
	if err != nil {
		return "", fmt.Errorf("invalid maxExpirationSeconds %q: expected a number", c.values["maxExpirationSeconds"])
	}
	file := fmt.Sprintf("version: 1\nnodeGroups:\n- name: all\n  nodes: [\"/.+/\"]\n  ipRanges: %s\n  maxLifetime: "+
		"%.0fs\n",
		formatFlowList(ranges), seconds)
	if expression := c.getProviderRegex(); strings.Contains(expression, "\n") {
		return "", errors.New("providerRegex contains a line break, so it matches no name")
	} else if expression != "" {
		if !isAnchored(expression) || strings.Contains(expression, "|") {
			expression = ".*(?:" + expression + ").*"
		}
		file += fmt.Sprintf("  dnsNames: [%q]\n  mustResemble: %t\n",
			"/"+expression+"/", !c.isEnabled("bypassHostnameCheck"))
	}
	// Without requireProof, the group would allow any address in its ranges, which is weaker than having no policy.
	file += "  requireProof: true # remove if Countersign cannot reach the kubelets, after narrowing ipRanges\n"
	if !c.isEnabled("bypassDnsResolution") {
		file += "dns:\n  server: system\n"
	}
	return file, nil
}

func (c *approverConfig) listWarnings() []string {
	warnings := slices.Clone(c.misspelledKeys)
	warnIf := func(condition bool, warning string) {
		if condition {
			warnings = append(warnings, warning)
		}
	}
	warnIf(len(c.externalSources) > 0, "there may be more settings in "+strings.Join(c.externalSources, " and "))
	warnIf(!c.isSet("providerRegex"),
		"providerRegex is not set, so the policy has no dnsNames: add them if the approver restricted DNS names")
	warnIf(!c.isSet("providerIpPrefixes"), "providerIpPrefixes is not set, so ipRanges allows every address: narrow it")
	warnIf(c.isSet("providerRegex") && !isAnchored(c.getProviderRegex()),
		"providerRegex is not anchored, so its pattern is wrapped in .*: remove the wrapping if possible")
	warnIf(!c.isEnabled("bypassHostnameCheck"), "the hostname check is stricter: a name must have the same first "+
		"label as the node or encode its address, and a common prefix is not sufficient")
	warnIf(c.isEnabled("bypassHostnameCheck"), "bypassHostnameCheck is not translated: to allow names that are "+
		"unrelated to the node's, list them under dnsNames and remove requireProof")
	warnIf(c.isSet("allowedDnsNames"), "allowedDnsNames is not translated: each name is checked, but not their count")
	warnIf(c.isSet("ignoreNonSystemNode"),
		"ignoreNonSystemNode is not translated: a serving request from a requester that is not a node is always held")
	warnIf(c.isSet("skipDenyStep"),
		"skipDenyStep is not translated: only invalid requests are denied, and other violations are held")
	return append(warnings, "requireProof is set, so a node's new address must pass a TLS probe: if Countersign "+
		"cannot reach the kubelets, narrow ipRanges and then remove requireProof")
}
