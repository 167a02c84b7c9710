// Rewrites source so that each async function reports the errors that leave it. QuickJS has no parser to ask, so this
// reads only as much as finding their bodies takes: comments, literals and brackets.

host.escapes = (() => {
  const OPEN = ";try{$errors;";
  const CLOSE = "}catch($error){throw $errors.escaped=$error}";
  const [OPEN_EXPRESSION, CLOSE_EXPRESSION] = [`{;${OPEN}return(`, `)${CLOSE};}`];
  const NAME = String.raw`[\w$#\xaa-\uffff]+`;
  const OPERATOR = "(?<![.\\w$#])(?:await|case|delete|do|else|in|instanceof|new|of|return|throw|typeof|void|yield)";
  /** @type {Record<string, RegExp> | undefined} Made on first use, since every run has a context of its own. */
  let made;
  const patterns = () =>
    (made ??= {
      mark: /["'`/{}]/g,
      comment: /\/\/.*|\/\*[^]*?\*\//y,
      string: /"(?:[^"\\]|\\[^])*"|'(?:[^'\\]|\\[^])*'/y,
      template: /[^](?:[^`\\$]|\\[^]|\$(?!\{))*(?:`|\$\{)/y,
      regex: /\/(?:[^/\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+\//y,
      operand: new RegExp(`(?:[\\w$)\\]"\`\\xaa-\\uffff]|\\+\\+|--)$(?<!${OPERATOR})`),
      statement: /\s*(?!(?:in|instanceof)(?![\w$])|!=)(?:[\w$#"{!~\xaa-\uffff]|\+\+|--)/y,
      head: new RegExp(`(?<![.\\w$#])async(?![\\w$])[ \\t]*(function(?![\\w$])\\s*)?(${NAME}|"+)?\\s*`, "g"),
      bracket: /[()[\]{}]/g,
      punctuation: /[()[\]{},;:\n]|\?\?|\?(?:\.(?!\d))?/g,
      space: /\s*/y,
      strict: /(["'])use strict\1/y,
    });

  /** @param {string} pattern @param {string} text @param {number} at */
  function find(pattern, text, at) {
    const expression = patterns()[pattern];
    expression.lastIndex = at;
    return expression.exec(text);
  }

  /**
   * The source at the same length, with spaces for comments and quotes for literals. A template's code is in `()`.
   * @param {string} source
   */
  function blanked(source) {
    const parts = [];
    /** For each open brace, whether it is a template's. @type {boolean[]} */
    const braces = [];
    let [at, before] = [0, ""];
    for (let mark; (mark = find("mark", source, at)); ) {
      const [sign, { index }] = [mark[0], mark];
      const code = source.slice(at, index);
      let text = sign;
      let found;
      if (sign === "/") before = code.trimEnd().slice(-12) || before;
      if (sign === "{") {
        braces.push(false);
      } else if (sign === "`" || (sign === "}" && braces.pop())) {
        found = find("template", source, index)?.[0] ?? "``";
        const [start, end] = [sign === "}" ? ")" : "`", found.endsWith("`") ? "`" : "("];
        if (end === "(") braces.push(true);
        text = start + "`".repeat(found.length - 2) + end;
      } else if (sign === "/" && (found = find("comment", source, index))) {
        text = (found[0].includes("\n") ? "\n" : "").padEnd(found[0].length);
      } else if (sign !== "}" && !(sign === "/" && find("operand", before, 0))) {
        found = find(sign === "/" ? "regex" : "string", source, index);
        if (found) text = '"'.repeat(found[0].length);
      }
      if (text.trim()) before = text.slice(-1);
      parts.push(code, text);
      at = index + text.length;
    }
    return parts.join("") + source.slice(at);
  }

  /** The place after the bracket that closes the one at `at`. @param {string} code @param {number} at */
  function past(code, at) {
    for (let depth = 0, found; (found = find("bracket", code, at)); ) {
      at = found.index + 1;
      if (!(depth += "([{".includes(found[0]) ? 1 : -1)) return at;
    }
    return code.length;
  }

  /** The place after an arrow function's expression. @param {string} code @param {number} start */
  function pastExpression(code, start) {
    let [at, conditions] = [start, 0];
    for (let found; (found = find("punctuation", code, at)); ) {
      const [sign, { index }] = [found[0], found];
      at = "([{".includes(sign) ? past(code, index) : index + sign.length;
      if (sign === "?") conditions++;
      if (!")]},;\n".includes(sign) && !(sign === ":" && !conditions--)) continue;
      const expression = code.slice(start, index).trimEnd();
      const isWhole = expression.endsWith("}") || find("operand", expression.slice(-12), 0);
      if (sign !== "\n" || (isWhole && find("statement", code, index))) return start + expression.length;
    }
    return code.trimEnd().length;
  }

  /** What to add to each async function, the outer ones first. @param {string} source @returns {Insertion[]} */
  function insertions(source) {
    const code = blanked(source);
    const skip = (/** @type {number} */ at) => at + (find("space", code, at)?.[0].length ?? 0);
    /** @type {Insertion[]} */
    const found = [];
    for (let head, from = 0; (head = find("head", code, from)); from = head.index + 1) {
      let at = head.index + head[0].length;
      const isNamed = head[1] || head[2] || code[at] === "[";
      if (code[at] === "[") at = skip(past(code, at));
      const hasParameters = code[at] === "(";
      if (hasParameters) at = skip(past(code, at));
      const isArrow = code.startsWith("=>", at);
      if (isArrow) at = skip(at + 2);
      if (code[at] === "{" && (isArrow || (isNamed && hasParameters))) {
        const [end, strict] = [past(code, at) - 1, find("strict", source, skip(at + 1))];
        if (source.endsWith(CLOSE, end) || source.endsWith(`${CLOSE};`, end)) continue; // An earlier run kept it.
        found.push([end, CLOSE], [strict ? strict.index + strict[0].length : at + 1, OPEN]);
      } else if (isArrow) {
        found.push([pastExpression(code, at), CLOSE_EXPRESSION], [at, OPEN_EXPRESSION]);
      }
    }
    return found;
  }

  return {
    reporting(source) {
      if (!source.includes("async")) return source;
      let at = 0;
      // Where two end together, the inner one closes first.
      const ordered = insertions(source).reverse().sort(([one], [other]) => one - other);
      return ordered.map(([place, text]) => source.slice(at, (at = place)) + text).join("") + source.slice(at);
    },
    original: (text) =>
      [OPEN_EXPRESSION, CLOSE_EXPRESSION, OPEN, CLOSE].reduce((rest, added) => rest.replaceAll(added, ""), text),
  };
})();
