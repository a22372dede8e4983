package policygen

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/countersign/countersign/worker/policy/policyfile"
)

// approverSetting is a setting of postfinance/kubelet-csr-approver that affects its verdicts.
type approverSetting struct{ chartKey, flag string }

var approverSettings = []approverSetting{
	{"providerRegex", "provider-regex"}, {"providerIpPrefixes", "provider-ip-prefixes"},
	{"maxExpirationSeconds", "max-expiration-sec"}, {"allowedDnsNames", "allowed-dns-names"},
	{"bypassDnsResolution", "bypass-dns-resolution"}, {"bypassHostnameCheck", "bypass-hostname-check"},
	{"ignoreNonSystemNode", "ignore-non-system-node"}, {"skipDenyStep", "skip-deny-step"},
}

func (s approverSetting) envVar() string {
	return strings.ToUpper(strings.ReplaceAll(s.flag, "-", "_"))
}

const approverName = "kubelet-csr-approver"

// IsApproverImage reports whether a container's image is kubelet-csr-approver.
func IsApproverImage(image string) bool { return strings.Contains(path.Base(image), approverName) }

// approverConfig holds the settings of one kubelet-csr-approver, collected from any depth of a YAML file.
type approverConfig struct {
	// values is indexed by chart key. A list is stored as a comma-separated string.
	values map[string]string
	// externalSources describes the other files and objects that the file reads values from.
	externalSources []string
	// misspelledKeys has a warning for each key that resembles a setting.
	misspelledKeys []string
	// conflicts describes the settings that have two different values.
	conflicts []string
	// hasContainer is true if the file contains the approver's container, even one without settings.
	hasContainer bool
}

func readApproverConfig(text []byte) (*approverConfig, error) {
	c := &approverConfig{values: map[string]string{}}
	return c, c.readDocuments(text)
}

func (c *approverConfig) readDocuments(text []byte) error {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		// Decoding into a value rejects excessive alias expansion, which walkNode would otherwise follow.
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if err := document.Decode(new(any)); err != nil {
			return err
		}
		c.walkNode(&document, mentionsApprover(&document))
	}
}

func mentionsApprover(node *yaml.Node) bool {
	return strings.Contains(node.Value, "csr-approver") || slices.ContainsFunc(node.Content, mentionsApprover)
}

// walkNode reads settings from node and its descendants, including strings that contain YAML. If isApproverDocument is
// true, it also collects references to external sources.
func (c *approverConfig) walkNode(node *yaml.Node, isApproverDocument bool) {
	if node.Kind == yaml.ScalarNode && strings.Contains(node.Value, ": ") && c.mayContainSettings(node.Value) {
		if err := c.readDocuments([]byte(node.Value)); err != nil {
			c.externalSources = append(c.externalSources,
				fmt.Sprintf("the string on line %d, which is not valid YAML", node.Line))
		}
	}
	var keys map[string]yaml.Node
	if node.Kind == yaml.MappingNode && node.Decode(&keys) == nil {
		c.readMapping(keys, isApproverDocument)
	}
	for _, child := range node.Content {
		c.walkNode(child, isApproverDocument)
	}
}

func (c *approverConfig) mayContainSettings(text string) bool {
	return slices.ContainsFunc(approverSettings, func(s approverSetting) bool {
		return strings.Contains(text, s.chartKey+":") || strings.Contains(text, s.envVar())
	})
}

func (c *approverConfig) readMapping(keys map[string]yaml.Node, isApproverDocument bool) {
	found := c.readSettings(keys)
	if len(found) > 0 {
		c.collectMisspelledKeys(keys)
	}
	c.readParameters(keys, found)
	c.hasContainer = c.hasContainer || IsApproverImage(keys["image"].Value)
	for name, value := range found {
		if previous, set := c.values[name]; set && previous != value {
			c.conflicts = append(c.conflicts, fmt.Sprintf("%s is both %q and %q", name, previous, value))
		}
		c.values[name] = value
	}
	for _, key := range []string{"valuesFrom", "valueFiles", "valuesFile", "additionalValuesFiles", "valuesSecrets",
		"envFrom"} {
		if source, set := keys[key]; set && (isApproverDocument || len(found) > 0) &&
			len(source.Content)+len(source.Value) > 0 {
			c.externalSources = append(c.externalSources, key+" "+formatFlowStyle(&source))
		}
	}
	// A helmfile's values list mixes file names and inline values.
	if values := keys["values"]; isApproverDocument && values.Kind == yaml.SequenceNode {
		for _, entry := range values.Content {
			if valuesFilePattern.MatchString(entry.Value) {
				c.externalSources = append(c.externalSources, "values "+entry.Value)
			}
		}
	}
}

var valuesFilePattern = regexp.MustCompile(`^\S+\.(ya?ml|gotmpl|json)$`)

// readParameters reads settings in the style of helm --set: an entry with a name and a value, or a key such as a.b[0].
func (c *approverConfig) readParameters(keys map[string]yaml.Node, found map[string]string) {
	parameters := maps.Clone(keys)
	maps.DeleteFunc(parameters, func(key string, _ yaml.Node) bool { return !strings.ContainsAny(key, ".[") })
	for _, key := range []string{"value", "values"} {
		if value, set := keys[key]; set {
			parameters[keys["name"].Value] = value
		}
	}
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		name, _, indexed := strings.Cut(key, "[")
		name = name[strings.LastIndexByte(name, '.')+1:]
		value := strings.ReplaceAll(joinValues(parameters[key]), `\,`, ",")
		for _, s := range approverSettings {
			switch {
			case name == s.chartKey && indexed:
				c.values[name] = strings.TrimPrefix(c.values[name]+","+value, ",")
			case name == s.chartKey:
				found[name] = value
			case name == s.envVar() && c.values[s.chartKey] == "": // a patch that adds a variable
				found[s.chartKey] = joinValues(parameters[key])
			}
		}
	}
}

// readSettings reads chart values or a container spec. As in the approver, a flag overrides an environment variable.
func (c *approverConfig) readSettings(keys map[string]yaml.Node) map[string]string {
	found := map[string]string{}
	env, args, command := keys["env"], keys["args"], keys["command"]
	var variables []struct {
		Name, Value string
		ValueFrom   yaml.Node `yaml:"valueFrom"`
	}
	var argv, arguments []string
	// A decoding error means that the mapping is not a container spec, and leaves the target empty.
	_ = env.Decode(&variables)
	_ = command.Decode(&argv)
	_ = args.Decode(&arguments)
	argv = append(argv, arguments...)
	for _, s := range approverSettings {
		for _, key := range []string{s.chartKey, s.envVar()} { // a ConfigMap for envFrom has the variables as keys
			if value, set := keys[key]; set && value.Kind == yaml.MappingNode {
				c.externalSources = append(c.externalSources, key+" from "+formatFlowStyle(&value))
			} else if set && value.Tag != "!!null" {
				found[s.chartKey] = joinValues(value)
			}
		}
		for _, v := range variables {
			if v.Name == s.envVar() && !v.ValueFrom.IsZero() {
				c.externalSources = append(c.externalSources, v.Name+" from "+formatFlowStyle(&v.ValueFrom))
			} else if v.Name == s.envVar() {
				found[s.chartKey] = strings.TrimSpace(v.Value)
			}
		}
		for i, argument := range argv {
			switch name, value, hasValue := strings.Cut(strings.TrimLeft(argument, "-"), "="); {
			case name != s.flag:
			case hasValue:
				found[s.chartKey] = value
			case i+1 < len(argv) && !strings.HasPrefix(argv[i+1], "-"):
				found[s.chartKey] = argv[i+1]
			default:
				found[s.chartKey] = "true"
			}
		}
	}
	return found
}

func (c *approverConfig) collectMisspelledKeys(keys map[string]yaml.Node) {
	var known []string
	for _, s := range approverSettings {
		known = append(known, s.chartKey)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if closest := policyfile.FindClosestKey(key, known); closest != "" &&
			!strings.HasPrefix(key, closest+"[") && closest != key &&
			key != strings.ToUpper(key) {
			c.misspelledKeys = append(c.misspelledKeys,
				fmt.Sprintf("%q is not a key of that chart, so it had no effect and is "+
					"ignored: did you mean %s?", key, closest))
		}
	}
}

// joinValues returns a scalar or a list as the chart passes it to the approver: comma-separated, and trimmed.
func joinValues(node yaml.Node) string {
	var entries []string
	if node.Decode(&entries) != nil {
		entries = []string{cmp.Or(node.Alias, &node).Value}
	}
	return strings.TrimSpace(strings.Join(entries, ","))
}

func formatFlowStyle(node *yaml.Node) string {
	flow := *node
	flow.Style = yaml.FlowStyle
	text, _ := yaml.Marshal(&flow) // a parsed node always encodes
	return strings.Join(strings.Fields(string(text)), " ")
}
