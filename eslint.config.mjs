import js from "@eslint/js";

export default [
  { ignores: [".venv/", "build/", "api/server/inspector/vendor/"] },
  js.configs.recommended,
  {
    files: ["**/*.js"],
    languageOptions: { sourceType: "script" },
    // tsc checks names, against greenroom.d.ts.
    rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error" },
  },
  { files: ["api/server/inspector/**/*.js"], languageOptions: { sourceType: "module" } },
  { files: ["tests/**/*.mjs"], rules: { "no-undef": "off" } }, // They use the globals of Node.js.
];
